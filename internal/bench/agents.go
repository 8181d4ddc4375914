package bench

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// behaviour is what simulated agents do with the tasks that they are told to start.
// By default they report nothing, and no task ends.
type behaviour struct {
	// starts reports each as started.
	starts bool
	// finish, if set, is told of each task, which then succeeds at once.
	finish func(task string) error
}

// agents simulates hosts with the real agent's decisions. Each sends heartbeats,
// takes orders on its own subject and repeats the fit check. They share one
// connection, and store and start nothing.
type agents struct {
	behaviour
	harness *harness
	nc      *nats.Conn
	list    []*agent
	// inbox is the start of every reply subject.
	inbox string

	mu sync.Mutex
	// started maps the tasks that agents were told to start to their hosts.
	started map[string]string
	// joined counts the agents that have had a full order.
	joined int
	// progress is signalled after each order.
	progress chan struct{}
}

type agent struct {
	outbox
	id         string
	index      int
	reconciler *reconcile.Reconciler
	parts      transport.Assembler
	joined     bool
}

func (r *harness) simulate(hosts []api.Host, c behaviour) (*agents, error) {
	nc, err := r.connect(bus.AsHost("simulated"))
	if err != nil {
		return nil, err
	}
	sim := &agents{
		behaviour: c,
		harness:   r,
		nc:        nc,
		inbox:     nc.NewInbox() + ".",
		started:   map[string]string{},
		progress:  make(chan struct{}, 1),
	}
	incoming := make(chan *nats.Msg, 1<<17)
	if _, err := nc.ChanSubscribe(sim.inbox+">", incoming); err != nil {
		return nil, err
	}
	bySubject := map[string]*agent{}
	for i, host := range hosts {
		a := &agent{id: host.ID, index: i, reconciler: reconcile.New(host, "simulated", reconcile.State{})}
		sim.list = append(sim.list, a)
		bySubject[r.pool.Orders(a.id)] = a
		if _, err := nc.ChanSubscribe(r.pool.Orders(a.id), incoming); err != nil {
			return nil, err
		}
	}
	r.running.Go(func() { r.fail(sim.run(incoming, bySubject)) })
	return sim, nil
}

// beatSlices spreads the heartbeats over their interval, as real agents' are.
const beatSlices = 100

func (sim *agents) run(incoming <-chan *nats.Msg, bySubject map[string]*agent) (err error) {
	for _, a := range sim.list {
		if err := sim.beat(a); err != nil {
			return err
		}
	}
	ticker := time.NewTicker(protocol.DefaultInterval / beatSlices)
	defer ticker.Stop()
	for slice := 0; err == nil; {
		select {
		case msg := <-incoming:
			if a := bySubject[msg.Subject]; a != nil {
				err = sim.take(a, msg)
			} else {
				err = sim.acknowledged(msg)
			}
		case <-ticker.C:
			for i := slice; i < len(sim.list) && err == nil; i += beatSlices {
				err = errors.Join(sim.beat(sim.list[i]), sim.report(sim.list[i], nil))
			}
			slice = (slice + 1) % beatSlices
		case <-sim.harness.ctx.Done():
			return nil
		}
	}
	return err
}

func (sim *agents) beat(a *agent) error {
	return sim.nc.PublishRequest(sim.harness.pool.Heartbeat(a.id), sim.inbox+"beat", codec.MustMarshal(a.reconciler.Heartbeat()))
}

func (sim *agents) take(a *agent, msg *nats.Msg) error {
	data, whole := a.parts.Add(msg)
	if !whole {
		return nil
	}
	var order protocol.Order
	if err := codec.Unmarshal(data, &order); err != nil {
		return err
	}
	joins := a.reconciler.Order(order) == reconcile.Taken && order.Full && !a.joined
	effects := a.reconciler.Effects()
	if err := sim.note(a, effects, joins); err != nil {
		return err
	}
	if (sim.starts || sim.finish != nil) && len(effects.Start) > 0 {
		for _, attempt := range effects.Start {
			seen := protocol.Report{Key: attempt.Key, Started: true}
			if sim.finish != nil {
				if err := sim.finish(attempt.Task); err != nil {
					return err
				}
				seen.Outcome = protocol.Exited
				seen.ExitCode = new(int)
			}
			a.reconciler.Observe(seen)
		}
		effects.Reports = append(effects.Reports, a.reconciler.Effects().Reports...)
	}
	if err := sim.report(a, effects.Reports); err != nil || !effects.Heartbeat {
		return err
	}
	return sim.beat(a)
}

// note records what an order did. It records nothing if tasks end, since the records would only grow.
func (sim *agents) note(a *agent, effects reconcile.Effects, joins bool) error {
	if sim.finish != nil {
		return nil
	}
	for _, report := range effects.Reports {
		if report.Outcome != "" {
			return fmt.Errorf("host %s reports an attempt %s: %s", a.id, report.Outcome, report.Reason)
		}
	}
	sim.mu.Lock()
	defer sim.mu.Unlock()
	if joins {
		a.joined = true
		sim.joined++
	}
	for _, attempt := range effects.Start {
		if host, twice := sim.started[attempt.Task]; twice {
			return fmt.Errorf("task %s was started on both %s and %s", attempt.Task, host, a.id)
		}
		sim.started[attempt.Task] = a.id
	}
	wakeup.Poke(sim.progress)
	return nil
}

// await calls check, under the lock, after each order until it returns nil. If no order
// comes for idleTimeout, it returns the last error.
func (sim *agents) await(check func() error) error {
	for {
		sim.mu.Lock()
		err := check()
		sim.mu.Unlock()
		if err == nil {
			return nil
		}
		select {
		case <-sim.progress:
		case <-time.After(idleTimeout):
			return err
		case <-sim.harness.ctx.Done():
			return sim.harness.ctx.Err()
		}
	}
}

// confirm waits until agents have been told of every assignment, and compares the two.
func (sim *agents) confirm(assigned []*api.Event) error {
	for _, event := range assigned {
		var host string
		if err := sim.await(func() error {
			host = sim.started[event.Task]
			if host == "" {
				return fmt.Errorf("host %s was never told to start task %s", event.Host, event.Task)
			}
			return nil
		}); err != nil {
			return err
		}
		if host != event.Host {
			return fmt.Errorf("task %s was assigned to %s and started on %s", event.Task, event.Host, host)
		}
	}
	return nil
}
