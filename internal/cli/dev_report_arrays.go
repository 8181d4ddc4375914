package cli

import (
	"context"
	"strings"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

const (
	// maxReportedSingly is the largest array whose tasks are reported one by one, with their output.
	maxReportedSingly = 10
	// maxReportedFailures is how many failures of a larger array are printed.
	maxReportedFailures = 5
	// progressEvery is the least time between two lines on a larger array's progress.
	progressEvery = 2 * time.Second
)

// largeArray is an array that is reported as a whole, from its events alone.
type largeArray struct {
	id   string
	size int
	// ended counts its tasks by their final state.
	ended    map[api.TaskState]int
	failures int
	// lastReport is zero until one of its tasks has been placed.
	lastReport time.Time
}

// trackArray starts to report an array, some of whose tasks may have ended in an earlier run.
func (rep *reporter) trackArray(array api.Task, earlier map[string]api.TaskStatus) {
	b := &largeArray{id: array.ID, size: array.Count, ended: map[api.TaskState]int{}}
	for index := range array.Count {
		id := api.MemberID(array.ID, index)
		if state := earlier[id].State; state.Final() {
			b.ended[state]++
		} else if b.size <= maxReportedSingly {
			rep.tasks[id] = array
			rep.open[id] = nil
		}
	}
	if len(b.ended) > 0 {
		rep.printf("of %s, these are not run again: in an earlier run %s", b.id, stateCounts(b.ended))
	}
	if b.size > maxReportedSingly && total(b.ended) < b.size {
		rep.tasks[b.id] = array
		rep.open[b.id] = nil
		rep.largeArrays[b.id] = b
	}
}

// largeArrayOf returns the large array that a task belongs to, or nil.
func (rep *reporter) largeArrayOf(task string) *largeArray {
	if _, own := rep.tasks[task]; own {
		return nil
	}
	return rep.largeArrays[task[:max(0, strings.LastIndex(task, "."))]]
}

func (rep *reporter) largeArrayEvent(ctx context.Context, b *largeArray, e api.Event) error {
	switch state := api.TaskState(e.Kind); {
	case e.Kind == api.EventQueued && b.lastReport.IsZero():
		return rep.reportWaitOnce(ctx, rep.tasks[b.id], e)
	case e.Kind == api.EventAssigned && b.lastReport.IsZero():
		b.lastReport = time.Now()
		rep.printf("%s (an array of %d) begins on %s; its tasks' output is not shown", b.id, b.size, e.Host)
	case state.Final():
		b.ended[state]++
		if state != api.Succeeded {
			b.failures++
			if b.failures <= maxReportedFailures {
				rep.printf("%s %s", e.Task, outcomeText(state, e.Reason))
			}
		}
		ended := total(b.ended)
		if ended == b.size {
			delete(rep.open, b.id)
			delete(rep.largeArrays, b.id)
			rep.printf("%s has ended: %s", b.id, stateCounts(b.ended))
			return rep.saveResult(ctx, b.id)
		}
		if !b.lastReport.IsZero() && time.Since(b.lastReport) >= progressEvery {
			b.lastReport = time.Now()
			rep.printf("%s is at %d of %d: %s", b.id, ended, b.size, stateCounts(b.ended))
		}
	}
	return nil
}

// reportWaitOnce reports only the first task of an array or a gang that waits.
func (rep *reporter) reportWaitOnce(ctx context.Context, entry api.Task, e api.Event) error {
	group := "array " + entry.ID
	if entry.Gang != "" {
		group = "gang " + entry.Gang
	} else if entry.Count == 0 {
		return rep.reportWait(ctx, e)
	}
	if rep.waitReported[group] {
		return nil
	}
	rep.waitReported[group] = true
	return rep.reportWait(ctx, e)
}

// countTasks counts an array as its tasks.
func countTasks(entries []api.Task) (n int) {
	for i := range entries {
		n += max(1, entries[i].Count)
	}
	return n
}
