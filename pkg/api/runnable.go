package api

import (
	"maps"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/text/bytesize"
)

// These rules refuse work that no host could run. They apply only to what is being
// submitted: a plan may count in any unit, and what a pool has stored must still load.

// maxExecBytes is Linux's MAX_ARG_STRLEN without the final NUL. It bounds each
// argument, and each variable as NAME=value.
const maxExecBytes = 128<<10 - 1

func (v *validator) runnableTask(t *Task) {
	v.enoughMemory("resources", t.Resources)
	v.argumentSizes("command", t.Command)
	v.argumentSizes("entrypoint", t.Entrypoint)
	v.variableSizes(t.Env)
}

func (v *validator) runnableServices(services []Service) {
	v.enter("services")
	defer v.leave()
	for i := range services[:min(len(services), maxTasks)] {
		// Without a command, no process is started or limited.
		if s := &services[i]; s.runsOnAgents() && !v.full() {
			v.enterItem(i)
			v.runnableService(s)
			v.leave()
		}
	}
}

func (v *validator) runnableService(s *Service) {
	v.enoughMemory("resources", s.Resources)
	v.enter("partition_resources")
	for _, p := range slices.Sorted(maps.Keys(s.PartitionResources)) {
		v.enoughMemory(strconv.Itoa(p), s.PartitionResources[p])
	}
	v.leave()
	v.argumentSizes("command", s.Command)
	v.argumentSizes("entrypoint", s.Entrypoint)
	v.argumentSizes("ready", s.Ready)
	v.argumentSizes("on_role_change", s.OnRoleChange)
	v.variableSizes(s.Env)
}

// runnableQueues refuses amounts of memory that no task would fit in.
func (v *validator) runnableQueues(queues []Queue) {
	v.enter("queues")
	defer v.leave()
	for i, q := range queues {
		v.enterItem(i)
		v.enoughMemory("guarantee", q.Guarantee)
		v.enoughMemory("max", q.Max)
		v.enoughMemory("owner_max", q.OwnerMax)
		v.runnableQueues(q.Queues)
		v.leave()
	}
}

func (v *validator) enoughMemory(field string, r Resources) {
	if err := bytesize.CheckMemory(int64(r[Memory])); err != nil {
		v.enter(field)
		v.check(Memory, err)
		v.leave()
	}
}

func (v *validator) argumentSizes(field string, command []string) {
	for i, argument := range command {
		if len(argument) > maxExecBytes {
			v.enter(field)
			v.enterItem(i)
			v.fail("an argument takes %d bytes, and Linux allows %d: pass large input in a file", len(argument), maxExecBytes)
			v.leave()
			v.leave()
		}
	}
}

func (v *validator) variableSizes(env map[string]string) {
	if len(env) == 0 {
		return
	}
	size := func(name string) int { return len(name) + len("=") + len(env[name]) }
	var tooLarge []string
	for name := range env {
		if size(name) > maxExecBytes {
			tooLarge = append(tooLarge, name)
		}
	}
	slices.Sort(tooLarge)
	for _, name := range tooLarge {
		v.enter("env")
		v.failField(name, "the variable takes %d bytes with its name, and Linux allows %d: pass large input in a file",
			size(name), maxExecBytes)
		v.leave()
	}
}
