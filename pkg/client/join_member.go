package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/platform/uptime"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// member is a program that has joined a pool. It turns the reconciler's actions into calls of
// the handler. Join's goroutine owns every field but returned, and never runs the handler itself.
type member struct {
	handler    Handler
	log        *slog.Logger
	tracer     trace.Tracer
	base       context.Context
	reconciler *reconcile.Reconciler
	link       *link.Link
	term       *term
	// cancels is by call, and leases by replica.
	cancels map[string]context.CancelFunc
	leases  map[string]*Lease

	// returned has the calls that have ended since the loop last looked, and news wakes it for them.
	news     chan struct{}
	mu       sync.Mutex
	returned []callResult
}

type callResult struct {
	id  string
	end replica.End
}

// loop is a link.Loop.
func (m *member) loop(ctx context.Context, done func() bool) error {
	for {
		if m.term != nil && m.term.ctx.Err() != nil {
			m.reconciler.Replicas.Break(m.term.name)
		}
		effects := m.link.Decide()
		for _, action := range effects.Actions {
			m.act(action)
		}
		m.link.Send(effects)
		if ctx.Err() != nil || done() {
			return nil
		}
		m.link.Wait(ctx, m.news, nil)
		m.mu.Lock()
		for _, o := range m.returned {
			m.reconciler.Replicas.Ended(uptime.Now(), o.id, o.end)
		}
		m.returned = nil
		m.mu.Unlock()
		m.link.ReceiveWaiting()
	}
}

func (m *member) act(action replica.Action) {
	run := action.Run
	switch action.Op {
	case replica.Start:
		m.call(action)
	case replica.Stop, replica.Kill:
		m.cancels[run.ID]()
	case replica.Release:
		delete(m.cancels, run.ID)
	case replica.Revoke:
		m.leases[run.Key].cancel()
		delete(m.leases, run.Key)
	case replica.Update, replica.Claim, replica.Fetch:
	}
}

// call runs one method of the handler in a goroutine of its own.
func (m *member) call(start replica.Action) {
	run := start.Run
	spec := start.Replica
	r := Replica{
		ID: spec.Key, Service: spec.Service, Partition: spec.Partition, Partitions: spec.Partitions,
		Resources: maps.Clone(spec.Resources), Role: run.Role.Name, Epoch: run.Role.Epoch,
	}
	if run.Role.Top() {
		r.Lease = m.term.grant()
		m.leases[run.Key] = r.Lease
	}
	name, method := "Drop", m.handler.Drop
	switch run.Kind {
	case replica.Main:
		name, method = "Add", m.handler.Add
	case replica.Change:
		name, method = "ChangeRole", m.handler.ChangeRole
	default:
	}
	ctx, cancel := context.WithCancel(m.base)
	m.cancels[run.ID] = cancel
	go func() {
		ctx, span := m.link.Span(ctx, m.tracer, start)
		err := method(ctx, r)
		end := replica.End{OK: err == nil}
		if err != nil {
			end.Reason = link.BoundedReason(name + ": " + cmp.Or(err.Error(), "failed"))
			span.SetStatus(codes.Error, end.Reason)
			if ctx.Err() == nil {
				m.log.Warn("a replica is failing", "service", r.Service, "partition", r.Partition, "call", name, "error", err)
			}
		}
		span.End()
		cancel()

		m.mu.Lock()
		defer m.mu.Unlock()
		m.returned = append(m.returned, callResult{run.ID, end})
		wakeup.Poke(m.news)
	}()
}

// leave hands the top roles over, and gives the handler up to limit to drop the replicas.
func (m *member) leave(limit time.Duration) error {
	replicas := m.reconciler.Replicas
	m.link.Leave()
	err := m.link.HandOver(m.loop)
	replicas.Halt()
	replicas.Resign(uptime.Now(), limit)
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	err = errors.Join(err, m.loop(ctx, func() bool { return replicas.Running() == 0 }))
	m.link.Flush()
	if n := replicas.Running(); n > 0 {
		return errors.Join(err, fmt.Errorf("left the pool, but after %s the handler had not dropped %d of its replicas", limit, n))
	}
	return err
}
