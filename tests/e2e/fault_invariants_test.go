package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

var dataLossMessage = regexp.MustCompile(
	"back in time|made anew|lost its tail|missing from the inbox|cannot be read|passing over a snapshot")

// checkInvariants waits for every acknowledged task to end, and checks both what the
// pool says happened and what the tasks' own processes wrote.
func checkInvariants(c *harness.Cluster, tasks map[string]api.Task, acknowledged []string) {
	t := c.T
	// Each task has its own timeout, since there may be a backlog.
	for _, id := range slices.Backward(acknowledged) {
		expect.Eventually(t, func() error {
			status := c.Status(id)
			return expect.That(status.State.Final(), "the acknowledged task %s is %s (%s)", id, status.State, status.Reason)
		})
	}
	h := c.Events(acknowledged...)
	marks := c.Marks()
	for _, fault := range slices.Concat(duplicateEvents(h), duplicateStarts(tasks, h, marks),
		conflictingAllocations(tasks, allocationsByEvents(h)), conflictingAllocations(tasks, allocationsByMarks(marks))) {
		t.Error(fault)
	}
	// No fault here loses what NATS has acknowledged, so no worker may think so.
	for _, w := range c.Workers {
		for line := range strings.Lines(w.Log()) {
			if dataLossMessage.MatchString(line) {
				t.Errorf("%s took a stale answer for a loss: %s", w.Name, line)
			}
		}
	}
	kinds := map[api.EventKind]int{}
	for _, e := range h {
		kinds[e.Kind]++
	}
	t.Logf("%d tasks sent, %d acknowledged, %d events: %v", len(tasks), len(acknowledged), len(h), kinds)
}

// duplicateEvents finds events that were published twice, under different numbers.
func duplicateEvents(h harness.Events) (faults []string) {
	seen := map[string]uint64{}
	for _, e := range h {
		key := fmt.Sprintf("the end of %s", e.Task)
		if e.Kind == api.EventStarted {
			key = fmt.Sprintf("the start of attempt %d of %s", e.Attempt, e.Task)
		} else if !api.TaskState(e.Kind).Final() {
			continue
		}
		if seen[key] != 0 {
			faults = append(faults, fmt.Sprintf("events %d and %d are both %s", seen[key], e.Seq, key))
		}
		seen[key] = e.Seq
	}
	return faults
}

type attempt struct {
	task   string
	number int
}

// duplicateStarts also compares the events with the marks, so that neither can be empty unnoticed.
func duplicateStarts(tasks map[string]api.Task, h harness.Events, all harness.Marks) (faults []string) {
	starts := map[attempt]int{}
	runs := map[string]int{}
	assigned := map[attempt]string{}
	for _, e := range h {
		if e.Kind == api.EventAssigned {
			assigned[attempt{e.Task, e.Attempt}] = e.Host
		}
	}
	for _, m := range all {
		if a := (attempt{m.Task, m.Attempt}); m.Word == "start" {
			starts[a]++
			runs[m.Task]++
			if starts[a] > 1 || runs[m.Task] > 1+tasks[m.Task].Retries {
				faults = append(faults, fmt.Sprintf("attempt %d of %s is a start too many", m.Attempt, m.Task))
			}
			if assigned[a] != m.Host {
				faults = append(faults, fmt.Sprintf("attempt %d of %s ran on %s, and the events give it to %q", m.Attempt, m.Task, m.Host, assigned[a]))
			}
		}
	}
	for _, e := range h {
		if e.Kind == api.EventSucceeded && starts[attempt{e.Task, e.Attempt}] == 0 {
			faults = append(faults, fmt.Sprintf("attempt %d of %s succeeded without running", e.Attempt, e.Task))
		}
	}
	return faults
}

// allocation is a slot on a host, held between two positions in the events or the marks.
type allocation struct {
	task, host  string
	devices     []string
	from, until int
}

func allocationsByEvents(h harness.Events) (allocations []*allocation) {
	held := map[string]*allocation{}
	for i, e := range h {
		switch g := held[e.Task]; {
		case e.Kind == api.EventStarted:
		case g != nil:
			g.until = i
			delete(held, e.Task)
		}
		if e.Kind == api.EventAssigned {
			held[e.Task] = &allocation{e.Task, e.Host, strings.Fields(strings.Trim(fmt.Sprint(e.GPUs), "[]")), i, len(h)}
			allocations = append(allocations, held[e.Task])
		}
	}
	return allocations
}

// allocationsByMarks counts a process that was killed as present only at its start.
func allocationsByMarks(all harness.Marks) (allocations []*allocation) {
	held := map[attempt]*allocation{}
	for _, m := range all {
		if a := (attempt{m.Task, m.Attempt}); m.Word == "start" {
			held[a] = &allocation{m.Task, m.Host, strings.FieldsFunc(m.GPUs, func(r rune) bool { return r == ',' }), m.Order, m.Order}
			allocations = append(allocations, held[a])
		} else if g := held[a]; g != nil {
			g.until = m.Order
		}
	}
	return allocations
}

// conflictingAllocations takes allocations in order of their beginning.
func conflictingAllocations(tasks map[string]api.Task, allocations []*allocation) (faults []string) {
	present := map[string][]*allocation{}
	for _, g := range allocations {
		others := slices.DeleteFunc(present[g.host], func(o *allocation) bool { return o.until < g.from })
		present[g.host] = append(others, g)
		task := tasks[g.task]
		if len(others) >= harness.CoresPerHost {
			faults = append(faults, fmt.Sprintf("%s came to %s when it was full", g.task, g.host))
		}
		if api.Quantity(len(g.devices))*api.Device != task.Resources[api.GPU] {
			faults = append(faults, fmt.Sprintf("%s was given the devices %v, which is not what it asked for", g.task, g.devices))
		}
		for _, o := range others {
			other := tasks[o.task]
			switch {
			case task.Exclusivity == api.Exclusive || other.Exclusivity == api.Exclusive:
				faults = append(faults, fmt.Sprintf("%s and %s shared %s, and one is exclusive", o.task, g.task, g.host))
			case (task.Exclusivity == api.ContextExclusive || other.Exclusivity == api.ContextExclusive) && task.Context != other.Context:
				faults = append(faults, fmt.Sprintf("%s and %s shared %s, which one held for its context", o.task, g.task, g.host))
			case slices.ContainsFunc(g.devices, func(d string) bool { return slices.Contains(o.devices, d) }):
				faults = append(faults, fmt.Sprintf("%s and %s shared a device of %s", o.task, g.task, g.host))
			}
		}
	}
	return faults
}

func TestTheFaultChecksFindBrokenPromises(t *testing.T) {
	gpu := api.Task{Resources: api.Resources{api.GPU: api.Device}}
	tasks := map[string]api.Task{
		"alone": {Exclusivity: api.Exclusive}, "ours": {Exclusivity: api.ContextExclusive, Context: "ours"}, "gpu1": gpu, "gpu2": gpu,
	}
	for want, story := range map[string]string{
		"":                 "+alone -alone +plain +gpu1 -gpu1 +gpu2 -gpu2 -plain",
		"one is exclusive": "+alone +plain -alone",
		"for its context":  "+ours +plain -ours",
		"shared a device":  "+gpu1 +gpu2 -gpu1",
		"when it was full": "+a +b +c +d +e -a -b -c -d",
		"a start too many": "+plain -plain +plain",
		"both the end of":  "+plain -plain -plain",
	} {
		var h harness.Events
		var all harness.Marks
		for i, step := range strings.Fields(story) {
			e := api.Event{Seq: uint64(i + 1), Kind: api.EventSucceeded, Task: step[1:], Host: "h1", Attempt: 1}
			m := harness.Mark{Order: i, Word: "end", Task: e.Task, Host: "h1", Attempt: 1}
			if step[0] == '+' {
				e.Kind = api.EventAssigned
				m.Word = "start"
			}
			if strings.HasPrefix(e.Task, "gpu") {
				e.GPUs = []int{0}
				m.GPUs = "0"
			}
			h = append(h, e)
			all = append(all, m)
		}
		for _, allocations := range [][]*allocation{allocationsByEvents(h), allocationsByMarks(all)} {
			got := strings.Join(slices.Concat(duplicateEvents(h), duplicateStarts(tasks, h, all), conflictingAllocations(tasks, allocations)), "; ")
			if !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("%s: found %q, want %q", story, got, want)
			}
		}
	}
}
