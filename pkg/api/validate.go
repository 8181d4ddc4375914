package api

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	// maxTasks is the most tasks, and the most hosts, in a document.
	maxTasks = 100_000
	// maxCount bounds retries, max_tasks and, in either direction, priority.
	maxCount = 1_000_000_000
	maxGPUs  = 1024
)

const (
	tooManyItems    = "%d items are too many: a document takes at most %d"
	hostsRefused    = `a pool learns its hosts from their agents: remove hosts, or try them with "billet plan"`
	currentRefused  = `a pool knows where its replicas are: remove current, or try it with "billet plan"`
	settingsRefused = `a submission cannot change the pool: remove settings, and use "billet settings apply"`
)

// Validate applies the rules of ReadDocument to a document built in Go. The
// error is a Faults.
func (d Document) Validate(p Purpose) error {
	v := validator{report: new(newReport(maxFaults))}
	v.document(&d, p)
	return v.err()
}

// Validate applies the rules for a document's hosts to h. The error is a Faults.
func (h Host) Validate() error {
	v := validator{report: new(newReport(maxFaults))}
	v.host(&h)
	return v.err()
}

func (v *validator) document(d *Document, p Purpose) {
	if p != ForPlan && len(d.Tasks) == 0 && len(d.Services) == 0 && !v.refused("services") {
		v.failField("tasks", "there is nothing to run: list at least one task or service")
	}
	v.enter("tasks")
	index := checkList(v, d.Tasks, "id", func(t *Task) string {
		v.task(t, p)
		if p != ForPlan {
			v.runnableTask(t)
		}
		return t.ID
	})
	if !v.full() {
		v.cycles(d.Tasks, index)
		v.groupings(d.Tasks)
	}
	v.leave()
	v.services(d.Services, p)
	if p != ForPlan {
		v.runnableServices(d.Services)
		v.refuse("hosts", len(d.Hosts) > 0, hostsRefused)
		v.refuse("current", len(d.Current) > 0, currentRefused)
		v.refuse("settings", d.Settings != nil, settingsRefused)
		return
	}
	v.enter("hosts")
	checkList(v, d.Hosts, "id", func(h *Host) string { v.host(h); return h.ID })
	v.leave()
	v.current(d.Current)
	if d.Settings != nil {
		v.enter("settings")
		v.settings(d.Settings)
		v.leave()
	}
}

// checkList checks each item and that its key field is unique, and returns the items' places by key.
func checkList[T any](v *validator, items []T, key string, check func(*T) (id string)) map[string]int {
	if len(items) > maxTasks {
		v.fail(tooManyItems, len(items), maxTasks)
		return nil
	}
	var index map[string]int
	if len(items) > 1 {
		index = make(map[string]int, len(items))
	}
	for i := range items {
		if v.full() {
			break
		}
		v.enterItem(i)
		id := check(&items[i])
		if first, twice := index[id]; twice {
			v.failField(key, "%s is already the %s of %s[%d]: give each its own", quote(id), key, v.path[len(v.path)-2].name, first)
		} else if id != "" && index != nil {
			index[id] = i
		}
		v.leave()
	}
	return index
}

var exclusivities = []Exclusivity{Shared, ContextExclusive, Exclusive}

func (v *validator) task(t *Task, p Purpose) {
	if t.ID != "" {
		v.check("id", checkID("task id", t.ID))
	}
	v.refuse("command", len(t.Command) == 0 && p != ForPlan, "a task needs a command, such as [echo, hello]")
	v.command("command", t.Command)
	checkEntries(v, "env", t.Env, v.variable)
	if t.Context != "" {
		v.check("context", checkID("context", t.Context))
	}
	if t.Exclusivity != "" {
		v.check("exclusivity", checkChoice("exclusivity", t.Exclusivity, exclusivities))
	}
	v.resources("resources", t.Resources, checkTaskGPU)
	checkEntries(v, "require", t.Require, v.requirement)
	v.place(t.Zone, t.Pod, t.Cluster, t.Tags)
	v.avoid(t.Avoid)
	if t.Planner != "" {
		v.check("planner", checkPlanner(t.Planner))
	}
	if t.Queue != "" {
		v.check("queue", checkToken("queue", t.Queue, maxQueueDepth*(maxPoolBytes+1), "-_/", `ASCII letters, digits, "-", "_" and "/"`))
	}
	v.between("priority", t.Priority, -maxCount, maxCount)
	v.between("retries", t.Retries, 0, maxCount)
	v.wait("retry_delay", t.RetryDelay)
	v.wait("lost_after", t.LostAfter)
	if t.Timeout < 0 {
		v.failField("timeout", "%s is negative: omit timeout for no limit", t.Timeout)
	}
	v.checkItems("after", t.After, func(id string) error {
		if id == t.ID && id != "" {
			return fmt.Errorf("task %s cannot wait for itself: remove it from the list", quote(id))
		}
		return checkID("task id", id)
	})
	v.grouping(t)
	v.taskSize(t)
}

// maxWait bounds the times for which a task can ask the pool to wait.
const maxWait = Duration(365 * 24 * time.Hour)

func (v *validator) wait(field string, d *Duration) {
	if d != nil && (*d < 0 || *d > maxWait) {
		v.failField(field, "%s is out of range: use 0s to %s", *d, maxWait)
	}
}

func (v *validator) command(field string, command []string) {
	if len(command) > 0 && command[0] == "" {
		v.enter(field)
		v.enterItem(0)
		v.fail("the first item is empty: name the program to run")
		v.leave()
		v.leave()
	}
	v.checkItems(field, command, checkText)
}

func (v *validator) variable(name, value string) {
	switch {
	case name == "" || strings.ContainsFunc(name, notInEnvName) || '0' <= name[0] && name[0] <= '9':
		v.checkKey(name, errors.New(`not a variable's name: use ASCII letters, digits and "_", with no digit first`))
	case strings.HasPrefix(name, "BILLET_") || name == "CUDA_VISIBLE_DEVICES" || name == "TRACEPARENT":
		v.checkKey(name, errors.New("reserved for Billet to set: remove it or choose another name"))
	default:
		v.check(name, checkText(value))
	}
}

func notInEnvName(r rune) bool { return !alphanumeric(r) && r != '_' }

// envNameShown cuts a name after its first invalid character, since in a slip
// such as NAME=value the rest is the value.
func envNameShown(name string) string {
	for i, r := range name {
		if notInEnvName(r) {
			return name[:i] + string(r) + "..."
		}
	}
	return name
}

func (v *validator) resources(field string, r Resources, checkGPU func(Quantity) error) {
	if len(r) > maxEntries {
		v.failField(field, tooManyNames, len(r), maxEntries)
		return
	}
	v.enter(field)
	for _, a := range r.appendSorted(make([]amount, 0, 4)) {
		if v.full() {
			break
		}
		v.checkKey(a.name, checkResourceName(a.name))
		switch {
		case a.q < 0:
			v.check(a.name, errNegative)
		case a.q > largest(a.name):
			v.check(a.name, errTooLarge(a.name))
		case a.name == GPU:
			v.check(a.name, checkGPU(a.q))
		}
	}
	v.leave()
}

func checkTaskGPU(q Quantity) error {
	switch {
	case q > maxGPUs*Device:
		return fmt.Errorf("%s devices are more than any host has: use at most %d", q.Text(GPU), maxGPUs)
	case q > Device && q%Device != 0:
		return fmt.Errorf("%s: ask for a share of one device, below 1, or for whole devices", q.Text(GPU))
	}
	return nil
}

func checkWholeGPUs(q Quantity) error {
	if q%Device != 0 || q > maxGPUs*Device {
		return fmt.Errorf("%s: count whole devices, at most %d", q.Text(GPU), maxGPUs)
	}
	return nil
}

func (v *validator) requirement(label string, r Requirement) {
	v.checkKey(label, checkWord("label name", label, "="))
	for _, values := range [...][]string{r.In, r.Not} {
		for _, value := range values {
			if err := checkLabelValue(value); err != nil {
				v.check(label, err)
				return
			}
		}
	}
	v.check(label, r.check())
}

// place checks the fields that tasks ask for and hosts offer under the same names.
func (v *validator) place(zone, pod, cluster string, tags []string) {
	v.checkItems("tags", tags, func(tag string) error { return checkWord("tag", tag, "") })
	for i, name := range [...]string{zone, pod, cluster} {
		if level := [...]string{"zone", "pod", "cluster"}[i]; name != "" {
			v.check(level, checkGroupName(level, name))
		}
	}
}

func (v *validator) host(h *Host) {
	v.check("id", CheckHostID(h.ID))
	v.place(h.Zone, h.Pod, h.Cluster, h.Tags)
	v.resources("capacity", h.Capacity, checkWholeGPUs)
	checkEntries(v, "labels", h.Labels, func(name, value string) {
		v.checkKey(name, checkWord("label name", name, "="))
		v.check(name, checkLabelValue(value))
	})
	v.optional("max_tasks", h.MaxTasks, 1, maxCount)
	v.optional("memory_threshold", h.MemoryThreshold, 20, 100)
	v.checkItems("serves", h.Serves, checkServiceName)
	v.hostSize(h)
}
