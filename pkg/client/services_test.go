package client_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func (p *pool) deploy(c *client.Client, script string) {
	p.Helper()
	receipt, err := c.Submit(p.ctx, api.Document{Services: []api.Service{{Name: "web", Command: []string{"sh", "-c", script}, Ready: []string{"true"}}}})
	p.check(err)
	if len(receipt.Services) != 1 || receipt.Services[0] != "web" || len(receipt.IDs) > 0 {
		p.Fatalf("the receipt is %+v", receipt)
	}
}

func TestWhatThePoolLacksIsNotFound(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	p.deploy(c, "true")
	for _, name := range []string{"absent", ""} {
		_, status := c.Service(p.ctx, name)
		_, wait := c.WaitService(p.ctx, name, nil)
		_, drain := c.WaitDrain(p.ctx, name, nil)
		for i, err := range []error{
			status, wait, drain, c.Scale(p.ctx, api.Scale{Service: name, Replicas: 1}), c.Delete(p.ctx, name),
			c.Drain(p.ctx, name, client.DrainOptions{}), c.Undrain(p.ctx, name), c.ReplicaOutput(p.ctx, name, io.Discard, io.Discard, true),
		} {
			if !errors.Is(err, client.ErrNotFound) {
				t.Errorf("call %d on %q: %v", i, name, err)
			}
		}
	}
	err := c.Scale(p.ctx, api.Scale{Service: "web", Replicas: 5000})
	if _, rejected := errors.AsType[*client.RejectedError](err); !rejected || errors.Is(err, client.ErrNotFound) {
		t.Errorf("a size that is refused gives %v", err)
	}
	err = c.ApplySettings(p.ctx, api.Settings{Rebalance: api.Rebalance{MovesPerHost: -1}})
	if _, invalid := errors.AsType[api.Faults](err); !invalid {
		t.Errorf("bad settings give %v", err)
	}
}

func TestServicesComeInPages(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	c := p.client(client.Config{})
	services := make([]api.Service, protocol.MaxPage+1)
	for i := range services {
		services[i].Name = fmt.Sprintf("s%04d", i)
	}
	_, err := c.Submit(p.ctx, api.Document{Services: services})
	p.check(err)
	for s, err := range c.Services(p.ctx) {
		p.check(err)
		if len(services) == 0 || s.Name != services[0].Name {
			t.Fatalf("got %s, with %d to come", s.Name, len(services))
		}
		services = services[1:]
	}
	if len(services) > 0 {
		t.Errorf("%d services are missing", len(services))
	}
}

func TestWaitServiceOutlastsAnOutage(t *testing.T) {
	p := newPool(t)
	stopWorker := p.worker(scheduler.Config{})
	outages := make(chan error, 16)
	c := p.client(client.Config{OnOutage: func(err error) { outages <- err }})
	p.deploy(c, "exec sleep 600")
	c.SetTimeout(shortTimeout)
	stopWorker()
	settled := make(chan api.ServiceStatus, 1)
	go func() {
		status, _ := c.WaitService(p.ctx, "web", nil)
		settled <- status
	}()
	if err := receive(p, outages); !errors.Is(err, client.ErrNoWorker) {
		t.Fatalf("the outage is %v", err)
	}
	p.worker(scheduler.Config{})
	p.agent(agent.Config{})
	if status := receive(p, settled); !status.Settled || status.Ready != 1 {
		t.Errorf("the wait ends with %+v", status)
	}
}

func TestReplicaOutputIsFollowedThroughARestartToTheDrop(t *testing.T) {
	p := newPool(t)
	p.worker(scheduler.Config{})
	p.agent(agent.Config{})
	c := p.client(client.Config{})
	p.deploy(c, "if mkdir ran; then echo first; exit 1; fi; echo second; exec sleep 600")
	var id string
	p.eventually("the replica is placed", func() bool {
		for r, err := range c.Replicas(p.ctx, "web") {
			p.check(err)
			id = r.ID
		}
		return id != ""
	})
	output, writer := io.Pipe()
	go func() { writer.CloseWithError(c.ReplicaOutput(p.ctx, id, writer, io.Discard, true)) }()
	const want = "first\nsecond\n"
	if got, err := io.ReadAll(io.LimitReader(output, int64(len(want)))); err != nil || string(got) != want {
		t.Fatalf("the output is %q: %v", got, err)
	}
	p.check(c.Delete(p.ctx, "web"))
	if rest, err := io.ReadAll(output); err != nil || len(rest) > 0 {
		t.Errorf("the output ends with %q: %v", rest, err)
	}
}
