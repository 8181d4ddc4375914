package api

import (
	"cmp"
	"slices"
	"strconv"
)

const (
	// maxExpanded is the most tasks that a document's arrays and other entries come to.
	maxExpanded = 1_000_000
	// maxGang keeps the list of a gang's hosts within what one variable can hold.
	maxGang = 1000
	// maxLinks bounds the entries of after, counted for each task of an array.
	maxLinks = 4_000_000
)

// MemberID names one task of an array.
func MemberID(array string, index int) string { return array + "." + strconv.Itoa(index) }

// grouping checks a task's own part in an array or a gang.
func (v *validator) grouping(t *Task) {
	if t.Count != 0 {
		v.between("count", t.Count, 1, maxExpanded)
		if len(t.ID) <= maxNameBytes && len(MemberID(t.ID, t.Count-1)) > maxNameBytes {
			v.failField("id", "with the index after it, the id is over %d bytes long: shorten it", maxNameBytes)
		}
	}
	v.word("gang", t.Gang)
	if t.Gang != "" && t.Preemptible {
		v.failField("preemptible", "a gang cannot be preempted: remove preemptible, or gang")
	}
}

// groupings checks the totals of a document's arrays, and that each gang's members agree.
func (v *validator) groupings(tasks []Task) {
	var total, links int
	gangs := map[string]*gangTotal{}
	for i := range tasks {
		if v.full() {
			break
		}
		t := &tasks[i]
		n := min(max(1, t.Count), maxExpanded)
		total += n
		links += n * len(t.After)
		if t.Gang == "" {
			continue
		}
		if gangs[t.Gang] == nil {
			gangs[t.Gang] = &gangTotal{first: t, after: sortedSet(t.After)}
		}
		v.enterItem(i)
		v.gangEntry(gangs[t.Gang], t, n)
		v.leave()
	}
	if total > maxExpanded {
		v.fail("with their arrays these are %d tasks, and a document takes at most %d", total, maxExpanded)
	}
	if links > maxLinks {
		v.fail("these tasks wait for others %d times in all, and the most is %d: put one task in between for the arrays to wait for",
			links, maxLinks)
	}
}

// gangTotal sums up the entries of a gang that have been checked so far.
type gangTotal struct {
	first *Task
	// after is first.After as a sorted set.
	after   []string
	members int
}

// gangEntry adds an entry of n tasks to its gang.
func (v *validator) gangEntry(gang *gangTotal, t *Task, n int) {
	first := gang.first
	agrees := first.Context == t.Context &&
		cmp.Or(first.Queue, DefaultQueue) == cmp.Or(t.Queue, DefaultQueue) &&
		first.Priority == t.Priority &&
		slices.Equal(gang.after, sortedSet(t.After)) &&
		first.AfterFailure == t.AfterFailure
	if !agrees {
		v.failField("gang", "the members of %s start together, so give them the same context, queue, priority, after and after_failure",
			quote(t.Gang))
	}
	if gang.members <= maxGang && gang.members+n > maxGang {
		v.failField("gang", "%s has more than %d members: split it", quote(t.Gang), maxGang)
	}
	gang.members += n
}
