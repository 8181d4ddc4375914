package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

type submitted struct {
	client.Receipt
	err error
}

func submitLater(ctx context.Context, c *client.Client, task api.Task) <-chan submitted {
	result := make(chan submitted, 1)
	go func() {
		receipt, err := c.Submit(ctx, api.Document{Tasks: []api.Task{task}})
		result <- submitted{receipt, err}
	}()
	return result
}

// queue makes a call, and returns once it waits behind the held message.
func (p *pool) queue(ctx context.Context, c *client.Client, task api.Task) <-chan submitted {
	before := c.Waiting()
	result := submitLater(ctx, c, task)
	p.eventually("the call waits", func() bool { return c.Waiting() > before })
	return result
}

func TestBatchedDocumentsKeepTheirOwnResults(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	p.submit(c, shell("taken", "true"))
	nc, err := nats.Connect(p.url)
	p.check(err)
	defer nc.Close()
	queries, err := nc.SubscribeSync(bus.Pool(api.DefaultPool).Query("*", "outcome"))
	p.check(errors.Join(err, nc.Flush()))

	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	cancellable, cancel := context.WithCancel(p.ctx)
	release := c.HoldSubmissions()
	traced := p.queue(tracectx.With(p.ctx, trace), c, shell("traced", "true"))
	withdrawn := p.queue(cancellable, c, shell("withdrawn", "true"))
	refused := p.queue(p.ctx, c, shell("taken", "false"))
	plain := p.queue(p.ctx, c, shell("plain", "true"))
	cancel()
	if got := receive(p, withdrawn); !errors.Is(got.err, context.Canceled) || errors.Is(got.err, client.ErrUnconfirmed) {
		t.Errorf("the withdrawn call gave %+v", got)
	}
	release()
	for want, result := range map[int]<-chan submitted{0: traced, 2: plain} {
		if got := receive(p, result); got.err != nil || got.Sequence != 2 || got.Document != want {
			t.Errorf("document %d gave %+v", want, got)
		}
	}
	got := receive(p, refused)
	if rejected, ok := errors.AsType[*client.RejectedError](got.err); !ok || rejected.Sequence != 2 || rejected.Document != 1 {
		t.Errorf("the refused call gave %+v", got)
	}
	p.check(nc.Flush())
	if n, _, _ := queries.Pending(); n != 1 {
		t.Errorf("%d outcome queries", n)
	}
	if _, err := c.Status(p.ctx, "withdrawn"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("the withdrawn task: %v", err)
	}
	for _, e := range take(p, c.Events(p.ctx, client.Beginning), 4) {
		if strings.Contains(e.Traceparent, trace[3:35]) != (e.Task == "traced") {
			t.Errorf("the trace of %+v", e)
		}
	}
}

func TestACallLeavesASharedMessageToTheOthers(t *testing.T) {
	p := newPool(t)
	stop := p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	p.check(c.Ping(p.ctx))
	stop()
	cancellable, cancel := context.WithCancel(p.ctx)
	release := c.HoldSubmissions()
	leaves, stays := p.queue(cancellable, c, shell("leaves", "true")), p.queue(p.ctx, c, shell("stays", "true"))
	release()
	p.eventually("the message is stored", c.Idle)
	cancel()
	if got := receive(p, leaves); !errors.Is(got.err, context.Canceled) || !errors.Is(got.err, client.ErrStored) || got.Sequence != 1 {
		t.Errorf("the call that left gave %+v", got)
	}
	p.worker(scheduler.Config{})
	p.check(receive(p, stays).err)
	_, err := c.Status(p.ctx, "leaves")
	p.check(err)
}

func TestSharedMessagesAreBounded(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	release := c.HoldSubmissions()
	var results []<-chan submitted
	for i := range 5 {
		task := shell(fmt.Sprint("t", i), strings.Repeat("x", 100<<10))
		task.Command = append(task.Command, strings.Repeat("x", 100<<10))
		results = append(results, p.queue(p.ctx, c, task))
	}
	release()
	for i, result := range results {
		if got := receive(p, result); got.err != nil || got.Sequence != uint64(1+i/2) || got.Document != i%2 {
			t.Errorf("call %d gave %+v", i, got)
		}
	}
}

func TestConcurrentSubmissionsEachHaveTheirPlace(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	var places sync.Map
	var calls sync.WaitGroup
	for i := range 600 {
		calls.Go(func() {
			id := fmt.Sprint("t", i)
			got := <-submitLater(p.ctx, c, shell(id, "true"))
			if _, twice := places.Swap([2]uint64{got.Sequence, uint64(got.Document)}, id); twice || got.err != nil || got.IDs[0] != id {
				t.Errorf("%s gave %+v", id, got)
			}
		})
	}
	calls.Wait()
	if ids := p.taskIDs(c, client.TaskFilter{}); len(ids) != 600 {
		t.Errorf("the pool has %d tasks", len(ids))
	}
}
