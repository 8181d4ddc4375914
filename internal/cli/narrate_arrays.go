package cli

import (
	"context"
	"strings"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

const (
	// maxNarrated is the largest array whose tasks are each told of, with their output.
	maxNarrated = 10
	// maxToldFailures is how many failures of a larger array are told.
	maxToldFailures = 5
	// progressEvery is the least time between two lines on a larger array's progress.
	progressEvery = 2 * time.Second
)

// bulk is an array that is told of as a whole, from its events alone.
type bulk struct {
	id   string
	size int
	// ended counts its tasks by their final state.
	ended    map[api.TaskState]int
	failures int
	// told is zero until one of its tasks has been placed.
	told time.Time
}

// follow opens the story of an array, some of whose tasks may have ended in an earlier run.
func (n *narrator) follow(array api.Task, earlier map[string]api.TaskStatus) {
	b := &bulk{id: array.ID, size: array.Count, ended: map[api.TaskState]int{}}
	for index := range array.Count {
		id := api.MemberID(array.ID, index)
		if state := earlier[id].State; state.Final() {
			b.ended[state]++
		} else if b.size <= maxNarrated {
			n.tasks[id], n.open[id] = array, nil
		}
	}
	if len(b.ended) > 0 {
		n.say("of %s, these are not run again: in an earlier run %s", b.id, tallied(b.ended))
	}
	if b.size > maxNarrated && total(b.ended) < b.size {
		n.tasks[b.id], n.open[b.id], n.bulks[b.id] = array, nil, b
	}
}

// bulkOf returns the array that an event's task is told with, if any.
func (n *narrator) bulkOf(task string) *bulk {
	if _, own := n.tasks[task]; own {
		return nil
	}
	return n.bulks[task[:max(0, strings.LastIndex(task, "."))]]
}

func (n *narrator) bulkEvent(ctx context.Context, b *bulk, e api.Event) error {
	switch state := api.TaskState(e.Kind); {
	case e.Kind == api.EventQueued && b.told.IsZero():
		return n.waitsOnce(ctx, n.tasks[b.id], e)
	case e.Kind == api.EventAssigned && b.told.IsZero():
		b.told = time.Now()
		n.say("%s (an array of %d) begins on %s; its tasks' output is not shown", b.id, b.size, e.Host)
	case state.Final():
		if b.ended[state]++; state != api.Succeeded {
			if b.failures++; b.failures <= maxToldFailures {
				n.say("%s %s", e.Task, ending(state, e.Reason))
			}
		}
		ended := total(b.ended)
		if ended == b.size {
			delete(n.open, b.id)
			delete(n.bulks, b.id)
			n.say("%s has ended: %s", b.id, tallied(b.ended))
			return n.noteResult(ctx, b.id)
		}
		if !b.told.IsZero() && time.Since(b.told) >= progressEvery {
			b.told = time.Now()
			n.say("%s is at %d of %d: %s", b.id, ended, b.size, tallied(b.ended))
		}
	}
	return nil
}

// waitsOnce lets the first task of an array or a gang that waits speak for the rest.
func (n *narrator) waitsOnce(ctx context.Context, entry api.Task, e api.Event) error {
	group := "array " + entry.ID
	if entry.Gang != "" {
		group = "gang " + entry.Gang
	} else if entry.Count == 0 {
		return n.waits(ctx, e)
	}
	if n.waited[group] {
		return nil
	}
	n.waited[group] = true
	return n.waits(ctx, e)
}

// countTasks counts an array as its tasks.
func countTasks(entries []api.Task) (n int) {
	for i := range entries {
		n += max(1, entries[i].Count)
	}
	return n
}
