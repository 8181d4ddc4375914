package client_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func firstRecord(p *pool, c *client.Client, name string, q activity.Query) (activity.View, error) {
	for v, err := range c.Records(p.ctx, name, q) {
		return v, err
	}
	return activity.View{}, io.EOF
}

func TestUnknownContextIsNotFound(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	for _, name := range []string{"absent", ""} {
		_, status := c.Context(p.ctx, name)
		_, wait := c.WaitContext(p.ctx, name)
		_, records := firstRecord(p, c, name, activity.Query{})
		for i, err := range []error{status, wait, records, c.CancelContext(p.ctx, name)} {
			if !errors.Is(err, client.ErrNotFound) {
				t.Errorf("call %d on %q: %v", i, name, err)
			}
		}
	}
	if _, err := firstRecord(p, c, "absent", activity.Query{Limit: new(0)}); err == nil || !strings.Contains(err.Error(), "limit 0") {
		t.Errorf("a limit of zero gives %v", err)
	}
}

func TestWaitContextOutlastsAHoldAndEndsWithACancellation(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	p.agent(agent.Config{})
	c := p.client(client.Config{})
	p.submit(c, api.Task{ID: "long", Context: "job", Count: 2, Command: []string{"sleep", "600"}},
		api.Task{ID: "timer", Context: "job", Command: []string{"sleep", fmt.Sprint(protocol.MaxHold.Seconds())}})
	ended := make(chan api.ContextStatus, 1)
	go func() {
		status, err := c.WaitContext(p.ctx, "job")
		if ended <- status; err != nil {
			t.Error(err)
		}
	}()
	if _, err := c.Output(p.ctx, "long", io.Discard, io.Discard, client.OutputOptions{}); err == nil || !strings.Contains(err.Error(), "long.0") {
		t.Errorf("the output of an array gives %v", err)
	}
	_, err := c.Wait(p.ctx, "timer")
	p.check(err)
	p.check(c.CancelContext(p.ctx, "job"))
	if got := receive(p, ended); got.State != api.Failed || got.Counts[api.Cancelled] != 2 || got.Counts[api.Succeeded] != 1 {
		t.Errorf("the context ended as %+v", got)
	}
}
