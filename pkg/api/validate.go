package api

import (
	"errors"
	"fmt"
	"strings"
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
	checkList(v, d.Hosts, "id", func(h *Host) string {
		v.host(h)
		return h.ID
	})
	v.leave()
	v.current(d.Current)
	if d.Settings != nil {
		v.enter("settings")
		v.settings(d.Settings)
		v.leave()
	}
}

// checkList checks each item and that its key field is unique, and returns the items' indexes by key.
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

// envNameShown cuts a name after its first invalid character, since in a mistake
// such as NAME=value the rest is the value, which may be a secret.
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
	v.groupName("zone", zone)
	v.groupName("pod", pod)
	v.groupName("cluster", cluster)
}

func (v *validator) groupName(level, name string) {
	if name != "" {
		v.check(level, checkGroupName(level, name))
	}
}
