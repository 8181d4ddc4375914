package tests

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

// This file asks the pool what it says happened. Marks show what really did.

const pool = bus.Pool(api.DefaultPool)

// persist repeats a call of the client through an outage, which on a busy machine
// can last longer than the client waits. The call must be safe to repeat.
func (c *cluster) persist(call func() error) {
	c.t.Helper()
	var err error
	eventually(c.t, func() error {
		if err = call(); errors.Is(err, client.ErrNoServer) || errors.Is(err, client.ErrNoWorker) {
			return err
		}
		return nil
	})
	must(c.t, err)
}

// submit returns once a worker has accepted the tasks, as one document.
func (c *cluster) submit(tasks ...api.Task) {
	c.t.Helper()
	c.persist(func() error {
		_, err := c.client.Submit(c.context(), api.Document{Tasks: tasks})
		return err
	})
}

func (c *cluster) cancel(ids ...string) {
	c.t.Helper()
	c.persist(func() error { return c.client.Cancel(c.context(), ids...) })
}

func (c *cluster) status(id string) (status api.TaskStatus) {
	c.t.Helper()
	c.persist(func() (err error) {
		status, err = c.client.Status(c.context(), id)
		return err
	})
	return status
}

// await waits for a task to be in a state, and fails at once if it ends in another.
func (c *cluster) await(id string, want api.TaskState) (status api.TaskStatus) {
	c.t.Helper()
	eventually(c.t, func() error {
		status = c.status(id)
		return unless(status.State == want || status.State.Final(), "task %s is %s, not %s", id, status.State, want)
	})
	if status.State != want {
		c.t.Fatalf("task %s is %s (%s), not %s", id, status.State, status.Reason, want)
	}
	return status
}

// finish releases tasks and waits for them to succeed.
func (c *cluster) finish(ids ...string) {
	c.t.Helper()
	c.release(ids...)
	for _, id := range ids {
		c.await(id, api.Succeeded)
	}
}

func (c *cluster) awaitHost(id string, want api.HostState) (status api.HostStatus) {
	c.t.Helper()
	eventually(c.t, func() error {
		for host, err := range c.client.Hosts(c.t.Context()) {
			if err != nil {
				return err
			}
			if status = host; host.ID == id {
				return unless(host.State == want, "host %s is %s, not %s", id, host.State, want)
			}
		}
		return fmt.Errorf("the pool has no host %s", id)
	})
	return status
}

// stored returns all that one of the pool's streams holds now, as JetStream has it.
func (c *cluster) stored(name bus.Stream) []*jetstream.RawStreamMsg {
	c.t.Helper()
	stream, err := c.js.Stream(c.context(), pool.StreamName(name))
	must(c.t, err)
	var all []*jetstream.RawStreamMsg
	for seq := max(1, stream.CachedInfo().State.FirstSeq); seq <= stream.CachedInfo().State.LastSeq; seq++ {
		// Each message has its own patience, since there may be very many, and a replica that lags may answer.
		eventually(c.t, func() error {
			ctx, cancel := context.WithTimeout(c.t.Context(), 5*time.Second)
			defer cancel()
			msg, err := stream.GetMsg(ctx, seq)
			if err == nil {
				all = append(all, msg)
			}
			return err
		})
	}
	return all
}

// history is the events stream from its beginning.
type history []api.Event

// events waits until the stream has the final event of each of the given tasks. It
// fails the test unless the nth message is event n.
func (c *cluster) events(ended ...string) (h history) {
	c.t.Helper()
	eventually(c.t, func() error {
		h = nil
		over := map[string]bool{}
		for i, msg := range c.stored(bus.Events) {
			var e api.Event
			must(c.t, bus.Decode(msg.Data, bus.EncodingOf(msg.Header), &e))
			if e.Seq != uint64(i+1) {
				c.t.Fatalf("message %d of the events stream is event %d", i+1, e.Seq)
			}
			h, over[e.Task] = append(h, e), over[e.Task] || api.TaskState(e.Kind).Final()
		}
		missing := slices.DeleteFunc(slices.Clone(ended), func(id string) bool { return over[id] })
		return unless(len(missing) == 0, "the events stream has no final event for %v", missing)
	})
	return h
}

// of returns a task's events, without those that only say that it had to wait.
func (h history) of(task string) history {
	return slices.DeleteFunc(slices.Clone(h), func(e api.Event) bool { return e.Task != task || e.Kind == api.EventQueued })
}

func (h history) kinds() []api.EventKind {
	kinds := make([]api.EventKind, len(h))
	for i, e := range h {
		kinds[i] = e.Kind
	}
	return kinds
}

// checkRanOnce waits for tasks to end, and checks by their events and by their own
// marks that each ran exactly once and succeeded.
func (c *cluster) checkRanOnce(ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		c.await(id, api.Succeeded)
	}
	h, marks := c.events(ids...), c.marks()
	for _, id := range ids {
		if diff := cmp.Diff([]api.EventKind{api.EventAssigned, api.EventStarted, api.EventSucceeded}, h.of(id).kinds()); diff != "" {
			c.t.Errorf("the events of %s (-want +got):\n%s", id, diff)
		}
		if starts, ends := marks.where("start", id), marks.where("end", id); len(starts) != 1 || len(ends) != 1 {
			c.t.Errorf("%s started %d times and ended %d times", id, len(starts), len(ends))
		}
	}
}
