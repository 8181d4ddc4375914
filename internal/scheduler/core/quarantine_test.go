package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/api"
)

// runOnThree runs tasks on the hosts a, b and c, of one core each. An attempt for which fails
// is true fails at once, and any other succeeds after so many seconds.
func runOnThree(t *testing.T, tasks []api.Task, seconds int, fails func(host string, t *task.Task) bool) (w *world, failures int) {
	w = newWorld(t.Fatalf)
	for _, id := range []string{"a", "b", "c"} {
		w.join(api.Host{ID: id, Capacity: cores(1)})
	}
	for i := range tasks {
		tasks[i].Context = "work"
	}
	w.submit("ann", tasks...)
	for deadline := w.now.Add(time.Hour); w.writer.ContextOpen("work", ""); {
		if w.now.After(deadline) {
			t.Fatal("the tasks have not ended")
		}
		var reports []Control
		for _, id := range w.hostOrder {
			for _, task := range w.writer.activeOn(id) {
				switch {
				case fails(id, task):
					failures++
					reports = append(reports, w.reportOf(task.ID(), 0, protocol.Report{Started: true, Outcome: protocol.Exited, ExitCode: new(1)}))
				case task.State() == api.Assigned:
					reports = append(reports, w.reportOf(task.ID(), 0, protocol.Report{Started: true}))
				case w.now.Sub(task.Started()) >= time.Duration(seconds)*time.Second:
					reports = append(reports, w.reportOf(task.ID(), 0, protocol.Report{Outcome: protocol.Exited, ExitCode: new(0)}))
				}
			}
		}
		if len(reports) > 0 {
			w.control(reports...)
		} else {
			w.pass(time.Millisecond, false)
		}
	}
	return w, failures
}

func (w *world) quarantined() (hosts []string) {
	for _, e := range w.events {
		if e.Kind == api.EventHostQuarantined && !slices.Contains(hosts, e.Host) {
			hosts = append(hosts, e.Host)
		}
	}
	return hosts
}

func arrayOf(count int) []api.Task {
	return []api.Task{{ID: "t", Count: count, Command: []string{"work"}}}
}

func TestBadInputsQuarantineNoHost(t *testing.T) {
	t.Parallel()
	var files []api.Task
	for i := range 40 {
		files = append(files, api.Task{ID: fmt.Sprint("t", i), Command: []string{"work", fmt.Sprint("file", i)}})
	}
	for name, c := range map[string]struct {
		tasks []api.Task
		bad   func(serial uint64) bool
	}{
		"six of eight":     {arrayOf(8), func(n uint64) bool { return n > 2 }},
		"all but two":      {arrayOf(100), func(n uint64) bool { return n > 2 }},
		"a stretch":        {arrayOf(60), func(n uint64) bool { return n > 10 && n <= 40 }},
		"every other":      {arrayOf(60), func(n uint64) bool { return n%2 == 0 }},
		"files, not index": {files, func(n uint64) bool { return n > 2 }},
	} {
		w, _ := runOnThree(t, c.tasks, 11, func(_ string, t *task.Task) bool { return c.bad(t.Serial()) })
		if hosts := w.quarantined(); hosts != nil {
			t.Errorf("%s: %v were quarantined", name, hosts)
		}
	}
}

func TestABrokenHostSwallowsNoArray(t *testing.T) {
	t.Parallel()
	for _, seconds := range []int{0, 3, 60} {
		w, failures := runOnThree(t, arrayOf(60), seconds, func(host string, _ *task.Task) bool { return host == "c" })
		if hosts := w.quarantined(); !slices.Equal(hosts, []string{"c"}) || failures > 18 {
			t.Errorf("with tasks of %d s, %v were quarantined and %d tasks failed", seconds, hosts, failures)
		}
	}
}

func TestABrokenHostIsFoundAmongBadInputs(t *testing.T) {
	t.Parallel()
	w, failures := runOnThree(t, arrayOf(200), 1, func(host string, t *task.Task) bool { return host == "c" || t.Serial()%10 == 0 })
	if hosts := w.quarantined(); !slices.Equal(hosts, []string{"c"}) || failures > 20+20 {
		t.Errorf("%v were quarantined, and %d tasks failed", hosts, failures)
	}
}

func TestReleaseClearsAHostsStrikes(t *testing.T) {
	t.Parallel()
	w, _ := runOnThree(t, arrayOf(60), 0, func(host string, _ *task.Task) bool { return host == "c" })
	w.step(func(s *State) { s.writer.quarantine.Release(s.replicated.Hosts.Get("c"), "root", "") })
	for _, s := range []*State{w.writer, w.follower} {
		if h := s.replicated.Hosts.Get("c"); h.State() != api.HostUp || h.Strikes() != 0 {
			t.Errorf("the host is %s, with %d strikes", h.State(), h.Strikes())
		}
	}
	if last := w.events[len(w.events)-1]; last.Kind != api.EventHostReleased {
		t.Errorf("the last event is %+v", last)
	}
}

// The program fails on every host after eight seconds, so a run of two seconds elsewhere shows nothing.
func TestAFailureKeepsItsLengthOnceItsTaskIsForgotten(t *testing.T) {
	t.Parallel()
	w := newWorld(t.Fatalf)
	for _, id := range []string{"a", "b"} {
		w.join(api.Host{ID: id, Tags: []string{id}, Capacity: cores(1)})
	}
	run := func(id, host string, length time.Duration) {
		w.submit("ann", api.Task{ID: id, Tags: []string{host}, Command: []string{"work"}})
		w.control(w.reportOf(id, 0, protocol.Report{Started: true}))
		w.pass(length, false)
	}
	fail := func(id string) {
		w.control(w.reportOf(id, 0, protocol.Report{Outcome: protocol.Exited, ExitCode: new(1)}))
	}
	for _, id := range []string{"t1", "t2", "t3", "t4"} {
		run(id, "a", 8*time.Second)
		fail(id)
	}
	w.pass(testConfig.KeepFor+time.Second, false)
	if state := w.writer.TaskState("t4"); state != "" {
		t.Fatalf("t4 is still known, as %s", state)
	}
	run("elsewhere", "b", 2*time.Second)
	run("t5", "a", 0)
	fail("t5")
	if hosts := w.quarantined(); hosts != nil {
		t.Errorf("%v were quarantined", hosts)
	}
}
