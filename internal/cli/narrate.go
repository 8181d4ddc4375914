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

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// quietFor is how long nothing must happen before asking whether anything can.
const quietFor = 250 * time.Millisecond

// narrator tells one document's story as it happens.
type narrator struct {
	c     *client.Client
	out   *sink
	began time.Time
	// tasks has the entry of the document that each task came from.
	tasks map[string]api.Task
	bulks map[string]*bulk
	// results has the entries' statuses, each read as it ends: by the end of a large array
	// the pool may have forgotten them.
	results map[string]api.TaskStatus
	// waited has the arrays and gangs whose wait has been told.
	waited map[string]bool
	// open has the tasks whose end has not been told. For one that has been placed,
	// it holds a channel that is closed after the last of its output.
	open    map[string]chan struct{}
	helpers sync.WaitGroup
}

func (a *app) newNarrator(c *client.Client) *narrator {
	return &narrator{
		c: c, out: a.story(), began: time.Now(), results: map[string]api.TaskStatus{},
		tasks: map[string]api.Task{}, bulks: map[string]*bulk{}, waited: map[string]bool{}, open: map[string]chan struct{}{},
	}
}

// narrate submits a document, and shows it run until nothing more can happen.
func (a *app) narrate(ctx context.Context, c *client.Client, host api.HostStatus, doc api.Document) error {
	n := a.newNarrator(c)
	n.out.linef("Running %s on a pool of one. %s", phrase.Counted(countTasks(doc.Tasks), "task"), describeHost(host))
	n.out.linef("")
	ids, err := n.tell(ctx, doc)
	if err != nil {
		if ctx.Err() != nil {
			n.out.linef("Stopping the tasks.")
		}
		return err
	}
	tasks := make([]api.TaskStatus, len(ids))
	for i, id := range ids {
		if err := n.noteResult(ctx, id); err != nil {
			return err
		}
		tasks[i] = n.results[id]
	}
	n.out.linef("")
	if err = a.conclude(tasks); len(n.open) > 0 {
		stuck := len(n.open)
		for _, b := range n.bulks {
			stuck += b.size - total(b.ended) - 1
		}
		return errors.Join(err, fmt.Errorf("%s can never start here: ask for less, or change what the host offers with --capacity, --label or --tag",
			phrase.Counted(stuck, "task")))
	}
	return err
}

// tell returns the ids of the document's tasks once each has ended or is stuck.
func (n *narrator) tell(ctx context.Context, doc api.Document) ([]string, error) {
	defer n.helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events, broken := n.listen(ctx)
	ids, err := n.submit(ctx, doc)
	for stuck := false; err == nil && !stuck && len(n.open) > 0; {
		select {
		case err = <-broken:
		case e := <-events:
			err = n.event(ctx, e)
		case <-time.After(quietFor):
			stuck, err = n.stuck(ctx)
		}
	}
	return ids, err
}

// listen delivers every event from now on, and then why there are no more.
func (n *narrator) listen(ctx context.Context) (<-chan api.Event, <-chan error) {
	stream, events, broken := n.c.Events(ctx, client.Now), make(chan api.Event), make(chan error, 1)
	n.helpers.Go(func() {
		for e, err := range stream {
			if err != nil {
				broken <- err
				return
			}
			select {
			case events <- e:
			case <-ctx.Done():
			}
		}
	})
	return events, broken
}

func (n *narrator) submit(ctx context.Context, doc api.Document) ([]string, error) {
	// A kept data directory may hold these very tasks, whose events are past.
	earlier := map[string]api.TaskStatus{}
	for t, err := range n.c.Tasks(ctx, client.TaskFilter{}) {
		if err != nil {
			return nil, err
		}
		earlier[t.ID] = t
	}
	receipt, err := send(ctx, n.c, doc)
	if err != nil {
		return nil, err
	}
	if err := receipt.stale(`start "billet dev" without the file, and use "billet wait"`); err != nil {
		return nil, err
	}
	for i, id := range receipt.IDs {
		entry := doc.Tasks[i]
		if entry.ID = id; entry.Count > 0 {
			n.follow(entry, earlier)
			continue
		}
		t, known := earlier[id]
		if t.State.Final() {
			n.say("%s is not run again: in an earlier run it %s", id, ending(t.State, t.Reason))
			continue
		}
		if n.tasks[id], n.open[id] = entry, nil; known && t.State == api.Pending {
			if err := n.waits(ctx, api.Event{Task: id, Reason: "it is left from an earlier run"}); err != nil {
				return nil, err
			}
		}
	}
	return receipt.IDs, nil
}

func (n *narrator) clock() string { return fmt.Sprintf("%5.1fs  ", time.Since(n.began).Seconds()) }

func (n *narrator) say(format string, args ...any) { n.out.linef(n.clock()+format, args...) }

// detail adds to what was just said.
func (n *narrator) detail(text string) {
	n.out.linef("%s  %s", strings.Repeat(" ", len(n.clock())), text)
}

func (n *narrator) event(ctx context.Context, e api.Event) error {
	if b := n.bulkOf(e.Task); b != nil {
		return n.bulkEvent(ctx, b, e)
	}
	printed, ours := n.open[e.Task]
	switch state := api.TaskState(e.Kind); {
	case !ours:
	case e.Kind == api.EventQueued:
		return n.waitsOnce(ctx, n.tasks[e.Task], e)
	case e.Kind == api.EventAssigned:
		return n.placed(ctx, e)
	case e.Kind == api.EventReserved:
		n.say("%s has reserved %s, which now makes room for it", e.Task, e.Host)
	case e.Kind == api.EventUnreserved:
		n.say("%s gives up its reservation%s", e.Task, because(e.Reason))
	case e.Kind == api.EventPreempting:
		n.say("%s is to be preempted%s", e.Task, because(e.Reason))
	case e.Kind == api.EventRetrying:
		n.say("%s will be tried again: %s", e.Task, e.Reason)
	case state.Final():
		if printed != nil {
			<-printed
		}
		delete(n.open, e.Task)
		n.say("%s %s", e.Task, ending(state, e.Reason))
		return n.noteResult(ctx, n.tasks[e.Task].ID)
	}
	return nil
}

func (n *narrator) noteResult(ctx context.Context, entry string) (err error) {
	if !n.results[entry].State.Final() {
		n.results[entry], err = n.c.Status(ctx, entry)
	}
	return err
}

func (n *narrator) waits(ctx context.Context, e api.Event) error {
	why, err := n.c.Why(ctx, e.Task)
	if err != nil {
		return err
	}
	reasons := ownReasons(why)
	if isWaiting(why) {
		n.say("%s", why.Summary)
	} else {
		// The wait was over before it could be told.
		reasons = why.Waited
		n.say("%s had to wait: %s", e.Task, e.Reason)
	}
	for _, r := range reasons {
		n.detail(r.Detail)
	}
	return nil
}

func (n *narrator) placed(ctx context.Context, e api.Event) error {
	why, err := n.c.Why(ctx, e.Task)
	if err != nil {
		return err
	}
	about := string(api.Shared)
	if kind := n.tasks[e.Task].Exclusivity; kind != "" {
		about = string(kind)
	}
	if gang := n.tasks[e.Task].Gang; gang != "" {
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
	n.say("%s (%s) goes to %s", e.Task, about, where)
	if n.open[e.Task] == nil {
		printed := make(chan struct{})
		n.open[e.Task] = printed
		n.helpers.Go(func() {
			defer close(printed)
			n.relayOutput(ctx, e.Task, e.Attempt)
		})
	}
	return nil
}

// quoting returns writers that show output under a name.
func (n *narrator) quoting(name string) (stdout, stderr io.Writer, flush func()) {
	return byLine(func(_, line string) { n.out.rawLine(n.clock() + escaped(name) + " | " + quotedOutput(line)) })
}

func (n *narrator) relayOutput(ctx context.Context, id string, attempt int) {
	stdout, stderr, flush := n.quoting(id)
	_, err := n.c.Output(ctx, id, stdout, stderr, client.OutputOptions{Attempt: attempt, Follow: true, OnAttempt: func(int) { flush() }})
	if flush(); err != nil && ctx.Err() == nil {
		n.say("some output of %s is missing: %v", id, err)
	}
}

// stuck reports whether nothing runs, and each open task either fits no host or
// waits for another task. Dependencies have no cycles, so none can ever start.
func (n *narrator) stuck(ctx context.Context) (bool, error) {
	for host, err := range n.c.Hosts(ctx) {
		if err != nil || host.Tasks > 0 {
			return false, err
		}
	}
	for id := range n.open {
		why, err := n.c.Why(ctx, id)
		if err != nil || !waitingIsFutile(why) && !slices.ContainsFunc(why.Reasons, isDependency) {
			return false, err
		}
	}
	return true, nil
}
