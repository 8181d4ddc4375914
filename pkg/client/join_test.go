package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/nettest"
)

var pair = api.Service{
	Name: "kv", Partitions: 4, Roles: []api.Role{{Name: "leader", Count: 1}, {Name: "follower", Count: 1}},
	Resources: api.Resources{api.CPU: api.Core},
}

// witness sees the calls of every program in a test, and checks them against each other.
type witness struct {
	*pool
	mu sync.Mutex
	// held is what each host was last told of each partition.
	held map[place]client.Replica
	busy map[place]bool
	// before, if set, runs at the start of each call and can fail it.
	before func(call string, r client.Replica) error
}

type place struct {
	host      string
	partition int
}

func newWitness(t *testing.T) *witness {
	return &witness{pool: newPool(t), held: map[place]client.Replica{}, busy: map[place]bool{}}
}

type program struct {
	*witness
	host string
}

func (p program) Add(_ context.Context, r client.Replica) error        { return p.take("add", r) }
func (p program) ChangeRole(_ context.Context, r client.Replica) error { return p.take("change", r) }
func (p program) Drop(_ context.Context, r client.Replica) error       { return p.take("drop", r) }

func (p program) take(call string, r client.Replica) (err error) {
	here := place{p.host, r.Partition}
	p.mu.Lock()
	if _, held := p.held[here]; p.busy[here] || held == (call == "add") || (r.Lease != nil) != (r.Role == "leader") {
		p.Errorf("%s on %s is out of turn: %+v", call, p.host, r)
	}
	for there, other := range p.held {
		if there.partition == r.Partition && other.Lease.Held() && r.Lease.Held() {
			p.Errorf("%s leads partition %d while %s does", p.host, r.Partition, there.host)
		}
	}
	p.busy[here] = true
	p.mu.Unlock()
	if p.before != nil {
		err = p.before(call, r)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch delete(p.busy, here); {
	case err != nil:
	case call == "drop":
		delete(p.held, here)
	default:
		p.held[here] = r
	}
	return err
}

func (w *witness) join(host string, dropTimeout time.Duration) (leave func() error) {
	ctx, cancel := context.WithCancel(w.ctx)
	ended := make(chan error, 1)
	go func() {
		ended <- client.Join(ctx, client.JoinConfig{
			Server: w.url, Logger: slog.New(slog.DiscardHandler), DropTimeout: dropTimeout,
			Host: api.Host{ID: host, Serves: []string{"kv"}, Capacity: api.Resources{api.CPU: 8 * api.Core}},
		}, program{w, host})
	}()
	leave = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	w.Cleanup(func() { _ = leave() })
	return leave
}

func (w *witness) replicas(match func(place, client.Replica) bool) (found []client.Replica) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for at, r := range w.held {
		if match(at, r) {
			found = append(found, r)
		}
	}
	return found
}

func (w *witness) on(host string) []client.Replica {
	return w.replicas(func(at place, _ client.Replica) bool { return at.host == host })
}

func (w *witness) leaders() []client.Replica {
	return w.replicas(func(_ place, r client.Replica) bool { return r.Lease.Held() })
}

func (w *witness) deploy(service api.Service) *client.Client {
	c := w.client(client.Config{})
	_, err := c.Submit(w.ctx, api.Document{Services: []api.Service{service}})
	w.check(err)
	return c
}

func TestJoinedProgramsHandOverAndComeBack(t *testing.T) {
	w := newWitness(t)
	// No host is lost to silence within this test.
	w.worker(scheduler.Config{HostTimeout: time.Hour})
	leave := w.join("a", 0)
	c := w.deploy(pair)
	w.eventually("a leads everything", func() bool { return len(w.leaders()) == 4 })
	w.join("b", 0)
	_, err := c.WaitService(w.ctx, "kv", nil)
	w.check(err)

	w.check(leave())
	if left := w.on("a"); len(left) > 0 {
		t.Errorf("Join returned with %+v", left)
	}
	w.eventually("b leads everything", func() bool { return len(w.leaders()) == 4 })
	w.join("a", 0)
	w.eventually("a has its name back", func() bool { return len(w.on("a")) == 4 })
	w.check(c.Delete(w.ctx, "kv"))
	w.eventually("all is dropped", func() bool { return len(w.on("a"))+len(w.on("b")) == 0 })
}

func TestLeaseEndsInAnOutageWhileTheHandlerIsStuck(t *testing.T) {
	w := newWitness(t)
	var stuck sync.RWMutex
	w.before = func(string, client.Replica) error {
		stuck.RLock()
		defer stuck.RUnlock()
		return nil
	}
	w.worker(scheduler.Config{HostTimeout: time.Second})
	w.join("a", 0)
	w.deploy(pair)
	var leaders []client.Replica
	w.eventually("a leads everything", func() bool { leaders = w.leaders(); return len(leaders) == 4 })

	stuck.Lock()
	resume := sync.OnceFunc(stuck.Unlock)
	defer resume()
	w.server.Stop()
	for _, r := range leaders {
		receive(w.pool, r.Lease.Context().Done())
	}
	resume()
	w.eventually("each is told its fallback", func() bool {
		return !slices.ContainsFunc(w.on("a"), func(r client.Replica) bool { return r.Role != "follower" })
	})

	w.startServer()
	w.eventually("a leads again", func() bool { return len(w.leaders()) == 4 })
	for _, old := range leaders {
		for _, r := range w.leaders() {
			if old.Lease.Held() || r.Epoch <= old.Epoch {
				t.Errorf("epoch %d follows %d, whose lease is held: %v", r.Epoch, old.Epoch, old.Lease.Held())
			}
		}
	}
}

func TestHandlerErrorsAreReportedAndRetried(t *testing.T) {
	w := newWitness(t)
	var repaired atomic.Bool
	w.before = func(call string, _ client.Replica) error {
		if call == "drop" || !repaired.Load() {
			return errors.New("disk is full")
		}
		return nil
	}
	w.worker(scheduler.Config{})
	leave := w.join("a", shortTimeout)
	c := w.deploy(api.Service{Name: "kv"})
	w.eventually("the error is public", func() bool {
		for r, err := range c.Replicas(w.ctx, "kv") {
			w.check(err)
			return r.State == api.ReplicaFailing && r.Reason == "Add: disk is full"
		}
		return false
	})
	repaired.Store(true)
	_, err := c.WaitService(w.ctx, "kv", nil)
	w.check(err)
	if err := leave(); !strings.Contains(fmt.Sprint(err), "had not dropped 1") {
		t.Errorf("Join: %v", err)
	}
}

func TestJoinNamesEveryFault(t *testing.T) {
	err := client.Join(t.Context(), client.JoinConfig{Server: nettest.ClosedPort(t), Pool: "a.b", Host: api.Host{ID: "a b"}, DropTimeout: -1}, nil)
	for _, want := range []string{"pool name", "host id", "Host.Serves", "DropTimeout", "handler"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q is not in: %v", want, err)
		}
	}
}
