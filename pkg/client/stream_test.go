package client_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"testing"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func take[T any](p *pool, items iter.Seq2[T, error], n int) []T {
	p.Helper()
	var list []T
	for item, err := range items {
		p.check(err)
		list = append(list, item)
		if len(list) == n {
			break
		}
	}
	return list
}

func TestStreamsStartWhereAsked(t *testing.T) {
	for _, encoding := range []api.Encoding{api.JSON, api.MessagePack} {
		t.Run(string(encoding), func(t *testing.T) {
			p := newPool(t)
			p.worker(scheduler.Config{Encoding: encoding})
			c := p.client(client.Config{})
			p.submit(c, shell("before", "true"))
			if e := take(p, c.Events(p.ctx, client.Beginning), 1)[0]; e.Seq != 1 || e.Task != "before" || e.Kind != api.EventQueued {
				t.Errorf("the first event is %+v", e)
			}
			if r := take(p, c.Activity(p.ctx, client.Beginning), 1)[0]; r.Seq != 1 || r.Attempts[0].RequestID != "before" {
				t.Errorf("the first record is %+v", r)
			}

			events, records := c.Events(p.ctx, client.Now), c.Activity(p.ctx, client.Now)
			p.submit(c, shell("after", "true"))
			// Both are in their streams before the reads from "now" begin.
			second, secondRecord := take(p, c.Events(p.ctx, 2), 1)[0], take(p, c.Activity(p.ctx, 2), 1)[0]
			if e := take(p, events, 1)[0]; e.Task != "after" || e.Seq != second.Seq {
				t.Errorf("the first event from now is %+v", e)
			}
			if r := take(p, records, 1)[0]; r.Attempts[0].RequestID != "after" || r.Seq != secondRecord.Seq {
				t.Errorf("the first record from now is %+v", r)
			}
		})
	}
}

func TestEventsComeOnceThroughATakeoverAndARestart(t *testing.T) {
	p := newPool(t)
	stopWriter := p.worker(scheduler.Config{})
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	events, ended := make(chan api.Event, 100), make(chan error, 1)
	stream := c.Events(ctx, client.Now)
	go func() {
		for e, err := range stream {
			if err != nil {
				ended <- err
				return
			}
			events <- e
		}
	}()

	var seq uint64
	restart := func() {
		p.server.Stop()
		p.startServer()
	}
	for _, upset := range []func(){func() {}, stopWriter, restart} {
		upset()
		p.eventually("the pool answers", func() bool { return c.Ping(p.ctx) == nil })
		for range 3 {
			seq++
			id := fmt.Sprint("t", seq)
			p.submit(c, shell(id, "true"))
			if e := receive(p, events); e.Seq != seq || e.Task != id {
				t.Fatalf("got event %d about %s, want %d about %s", e.Seq, e.Task, seq, id)
			}
		}
	}
	cancel()
	if err := receive(p, ended); !errors.Is(err, context.Canceled) || len(events) > 0 {
		t.Errorf("the stream ended with %v, and %d more events", err, len(events))
	}
}
