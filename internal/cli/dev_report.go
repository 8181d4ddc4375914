package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// idleInterval is how long no event must arrive before checking whether the remaining tasks are stuck.
const idleInterval = 250 * time.Millisecond

// reporter prints what happens to one document's tasks, for "billet dev FILE".
type reporter struct {
	c     *client.Client
	out   *output.Stream
	began time.Time
	// tasks has the entry of the document that each task came from.
	tasks       map[string]api.Task
	largeArrays map[string]*largeArray
	// results has the entries' statuses, each read as it ends: by the end of a large array
	// the pool may have forgotten them.
	results map[string]api.TaskStatus
	// waitReported has the arrays and gangs whose wait has been printed.
	waitReported map[string]bool
	// open has the tasks whose end has not been printed. For one that has been placed,
	// it holds a channel that is closed after the last of its output.
	open       map[string]chan struct{}
	background sync.WaitGroup
}

func (a *app) newReporter(c *client.Client) *reporter {
	return &reporter{
		c:            c,
		out:          a.progressStream(),
		began:        time.Now(),
		results:      map[string]api.TaskStatus{},
		tasks:        map[string]api.Task{},
		largeArrays:  map[string]*largeArray{},
		waitReported: map[string]bool{},
		open:         map[string]chan struct{}{},
	}
}

// reportTasks submits a document, and shows it run until nothing more can happen.
func (a *app) reportTasks(ctx context.Context, c *client.Client, host api.HostStatus, doc api.Document) error {
	rep := a.newReporter(c)
	rep.out.Linef("Running %s on a pool of one. %s", phrase.Counted(countTasks(doc.Tasks), "task"), describeHost(host))
	rep.out.Linef("")
	ids, err := rep.run(ctx, doc)
	if err != nil {
		if ctx.Err() != nil {
			rep.out.Linef("Stopping the tasks.")
		}
		return err
	}
	tasks := make([]api.TaskStatus, len(ids))
	for i, id := range ids {
		if err := rep.saveResult(ctx, id); err != nil {
			return err
		}
		tasks[i] = rep.results[id]
	}
	rep.out.Linef("")
	err = a.reportOutcomes(tasks)
	if len(rep.open) > 0 {
		stuck := len(rep.open)
		for _, b := range rep.largeArrays {
			stuck += b.size - total(b.ended) - 1
		}
		return errors.Join(err, fmt.Errorf("%s can never start here: ask for less, or change what the host offers with --capacity, --label or --tag",
			phrase.Counted(stuck, "task")))
	}
	return err
}

// run submits a document, and returns its tasks' ids once each has ended or is stuck.
func (rep *reporter) run(ctx context.Context, doc api.Document) ([]string, error) {
	defer rep.background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, failed := rep.listen(ctx)
	ids, err := rep.submit(ctx, doc)
	for stuck := false; err == nil && !stuck && len(rep.open) > 0; {
		select {
		case err = <-failed:
		case e := <-events:
			err = rep.event(ctx, e)
		case <-time.After(idleInterval):
			stuck, err = rep.stuck(ctx)
		}
	}
	return ids, err
}

// listen delivers every event from now on, and then the error that ended the stream.
func (rep *reporter) listen(ctx context.Context) (<-chan api.Event, <-chan error) {
	stream := rep.c.Events(ctx, client.Now)
	events := make(chan api.Event)
	failed := make(chan error, 1)
	rep.background.Go(func() {
		for e, err := range stream {
			if err != nil {
				failed <- err
				return
			}
			select {
			case events <- e:
			case <-ctx.Done():
			}
		}
	})
	return events, failed
}

func (rep *reporter) submit(ctx context.Context, doc api.Document) ([]string, error) {
	// A kept data directory may already hold these tasks, and their events will not come again.
	earlier := map[string]api.TaskStatus{}
	for t, err := range rep.c.Tasks(ctx, client.TaskFilter{}) {
		if err != nil {
			return nil, err
		}
		earlier[t.ID] = t
	}
	receipt, err := sendDocument(ctx, rep.c, doc)
	if err != nil {
		return nil, err
	}
	if err := receipt.errIfAllEnded(`start "billet dev" without the file, and use "billet wait"`); err != nil {
		return nil, err
	}
	for i, id := range receipt.IDs {
		entry := doc.Tasks[i]
		entry.ID = id
		if entry.Count > 0 {
			rep.trackArray(entry, earlier)
			continue
		}
		t, known := earlier[id]
		if t.State.Final() {
			rep.printf("%s is not run again: in an earlier run it %s", id, outcomeText(t.State, t.Reason))
			continue
		}
		rep.tasks[id] = entry
		rep.open[id] = nil
		if known && t.State == api.Pending {
			if err := rep.reportWait(ctx, api.Event{Task: id, Reason: "it is left from an earlier run"}); err != nil {
				return nil, err
			}
		}
	}
	return receipt.IDs, nil
}

func (rep *reporter) clock() string { return fmt.Sprintf("%5.1fs  ", time.Since(rep.began).Seconds()) }

func (rep *reporter) printf(format string, args ...any) { rep.out.Linef(rep.clock()+format, args...) }

// detail prints an indented line under the last one.
func (rep *reporter) detail(text string) {
	rep.out.Linef("%s  %s", strings.Repeat(" ", len(rep.clock())), text)
}

func (rep *reporter) event(ctx context.Context, e api.Event) error {
	if b := rep.largeArrayOf(e.Task); b != nil {
		return rep.largeArrayEvent(ctx, b, e)
	}
	printed, ours := rep.open[e.Task]
	switch state := api.TaskState(e.Kind); {
	case !ours:
	case e.Kind == api.EventQueued:
		return rep.reportWaitOnce(ctx, rep.tasks[e.Task], e)
	case e.Kind == api.EventAssigned:
		return rep.reportPlacement(ctx, e)
	case e.Kind == api.EventReserved:
		rep.printf("%s has reserved %s, which now makes room for it", e.Task, e.Host)
	case e.Kind == api.EventUnreserved:
		rep.printf("%s gives up its reservation%s", e.Task, reasonSuffix(e.Reason))
	case e.Kind == api.EventPreempting:
		rep.printf("%s is to be preempted%s", e.Task, reasonSuffix(e.Reason))
	case e.Kind == api.EventRetrying:
		rep.printf("%s will be tried again: %s", e.Task, e.Reason)
	case state.Final():
		if printed != nil {
			<-printed
		}
		delete(rep.open, e.Task)
		rep.printf("%s %s", e.Task, outcomeText(state, e.Reason))
		return rep.saveResult(ctx, rep.tasks[e.Task].ID)
	}
	return nil
}

func (rep *reporter) saveResult(ctx context.Context, entry string) (err error) {
	if !rep.results[entry].State.Final() {
		rep.results[entry], err = rep.c.Status(ctx, entry)
	}
	return err
}

func (rep *reporter) reportWait(ctx context.Context, e api.Event) error {
	why, err := rep.c.Why(ctx, e.Task)
	if err != nil {
		return err
	}
	reasons := reasonsBeyondSummary(why)
	if isWaiting(why) {
		rep.printf("%s", why.Summary)
	} else {
		// The task was placed before this query.
		reasons = why.Waited
		rep.printf("%s had to wait: %s", e.Task, e.Reason)
	}
	for _, r := range reasons {
		rep.detail(r.Detail)
	}
	return nil
}

func (rep *reporter) reportPlacement(ctx context.Context, e api.Event) error {
	why, err := rep.c.Why(ctx, e.Task)
	if err != nil {
		return err
	}
	about := string(api.Shared)
	if kind := rep.tasks[e.Task].Exclusivity; kind != "" {
		about = string(kind)
	}
	if gang := rep.tasks[e.Task].Gang; gang != "" {
		about += ", gang " + gang
	}
	if e.Attempt > 1 {
		about += fmt.Sprintf(", attempt %d", e.Attempt)
	}
	where := e.Host
	if len(e.GPUs) > 0 {
		where += ", GPU " + numbers(e.GPUs)
	}
	// A task that already waits for its next attempt has other reasons by now.
	if !isWaiting(why) && len(why.Reasons) > 0 {
		where += ": " + why.Reasons[0].Detail
	}
	rep.printf("%s (%s) goes to %s", e.Task, about, where)
	if rep.open[e.Task] == nil {
		printed := make(chan struct{})
		rep.open[e.Task] = printed
		rep.background.Go(func() {
			defer close(printed)
			rep.copyOutput(ctx, e.Task, e.Attempt)
		})
	}
	return nil
}

// prefixedWriters returns writers that show output under a name.
func (rep *reporter) prefixedWriters(name string) (stdout, stderr io.Writer, flush func()) {
	return output.ByLine(func(_, line string) {
		rep.out.RawLine(rep.clock() + output.Escape(name) + " | " + output.QuoteTaskOutput(line))
	})
}

func (rep *reporter) copyOutput(ctx context.Context, id string, attempt int) {
	stdout, stderr, flush := rep.prefixedWriters(id)
	_, err := rep.c.Output(ctx, id, stdout, stderr, client.OutputOptions{Attempt: attempt, Follow: true, OnAttempt: func(int) { flush() }})
	flush()
	if err != nil && ctx.Err() == nil {
		rep.printf("some output of %s is missing: %v", id, err)
	}
}

// stuck reports whether nothing runs, and each open task either fits no host or
// waits for another task. Dependencies have no cycles, so none can ever start.
func (rep *reporter) stuck(ctx context.Context) (bool, error) {
	for host, err := range rep.c.Hosts(ctx) {
		if err != nil || host.Tasks > 0 {
			return false, err
		}
	}
	for id := range rep.open {
		why, err := rep.c.Why(ctx, id)
		if err != nil || !canNeverStart(why) && !slices.ContainsFunc(why.Reasons, isDependency) {
			return false, err
		}
	}
	return true, nil
}
