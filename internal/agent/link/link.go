// Package link owns a host's traffic with its pool: heartbeats and their
// acknowledgements, orders and reports. It serves the agent and the programs that
// join a pool, and links nothing that runs processes.
package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/platform/uptime"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// orderBacklog is how many messages may wait for the loop. NATS drops any more,
// which the reconciler then sees as a gap.
const orderBacklog = 4096

// settleDelay is how long a change that the reconciler has put off waits for another.
const settleDelay = 10 * time.Millisecond

// Config sets up a Link.
type Config struct {
	// Conn comes from bus.Connect as bus.AsHost(Host).
	Conn       *nats.Conn
	Pool       bus.Pool
	Host       string
	Reconciler *reconcile.Reconciler
	Log        *slog.Logger
	// Measure, if set, is called before a heartbeat and before new work is checked.
	Measure func()
	// Enforce is given the lease before anything is done that relies on it.
	Enforce func(replica.Lease)
	// Wake, if set, makes Wait return when it receives.
	Wake <-chan struct{}
}

// Link feeds a reconciler from the bus. One goroutine, which owns the reconciler, loops
// over Decide, Send and Wait. Only Refused may be called from another.
type Link struct {
	Config
	orders chan *nats.Msg
	acks   chan ack
	status *connectionStatus
	// servers names the servers that the connection knew of at first.
	servers      string
	subs         []*nats.Subscription
	parts        transport.Assembler
	reporter     *reporter
	stopReporter context.CancelFunc
	reporting    sync.WaitGroup
	// wake is when the replicas next need a decision, or zero.
	wake replica.Time
	// settle is nil unless the reconciler has put off a change.
	settle  <-chan time.Time
	refused atomic.Bool
	heartbeatState
}

// Open subscribes to a host's orders. The reconciler's replicas must have begun.
func Open(cfg Config) (*Link, error) {
	if cfg.Measure == nil {
		cfg.Measure = func() {}
	}
	l := &Link{
		Config:         cfg,
		orders:         make(chan *nats.Msg, orderBacklog),
		acks:           make(chan ack, ackBacklog),
		reporter:       newReporter(cfg.Conn, cfg.Pool.Report(cfg.Host), cfg.Log),
		heartbeatState: heartbeatState{timer: time.NewTimer(fastResyncInterval), lastTick: time.Now(), inbox: cfg.Conn.NewInbox()},
	}
	orders, err := l.Conn.ChanSubscribe(l.Pool.Orders(l.Host), l.orders)
	if err != nil {
		return nil, fmt.Errorf("subscribe to orders: %w", err)
	}
	acks, err := l.Conn.Subscribe(l.inbox+".*", l.acknowledged)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("subscribe to acknowledgements: %w", err), orders.Unsubscribe())
	}
	l.subs = []*nats.Subscription{orders, acks}
	l.status = followStatus(l.Conn)
	l.servers = strings.Join(l.Conn.Servers(), ",")
	var ctx context.Context
	ctx, l.stopReporter = context.WithCancel(context.Background())
	l.reporting.Go(func() { l.reporter.run(ctx) })
	return l, nil
}

// Close drops the reports that are left. The connection stays open.
func (l *Link) Close() {
	l.stopReporter()
	l.reporting.Wait()
	l.Conn.RemoveStatusListener(l.status.events)
	for _, sub := range l.subs {
		_ = sub.Unsubscribe()
	}
}

// Refused reports whether the pool has turned this instance away.
func (l *Link) Refused() bool { return l.refused.Load() }

// Joined reports whether the host is connected, and has had its full orders since it last lost touch.
func (l *Link) Joined() bool { return l.joined && l.resyncSince.IsZero() && l.status.connected() }

// Closed reports whether the connection is closed for good.
func (l *Link) Closed() bool { return l.status.is(nats.CLOSED) }

// Err returns an error once the connection is closed for good.
func (l *Link) Err() error {
	if !l.Conn.IsClosed() {
		return nil
	}
	return errors.Join(errors.New("the NATS connection was closed"), l.Conn.LastError())
}

// Decide returns the reconciler's effects. The caller carries them out, and then calls Send.
func (l *Link) Decide() reconcile.Effects {
	for range len(l.acks) {
		l.applyAck(<-l.acks)
	}
	l.wake = l.Reconciler.Replicas.Step(uptime.Now())
	l.Enforce(l.Reconciler.Replicas.Lease())
	effects := l.Reconciler.Effects()
	if !l.Reconciler.HasUnstored() {
		l.settle = nil
	} else if l.settle == nil {
		l.settle = time.After(settleDelay)
	}
	return effects
}

// Send sends the heartbeat and the reports among some effects.
func (l *Link) Send(effects reconcile.Effects) {
	if effects.Heartbeat {
		l.Beat()
	}
	l.reporter.add(effects.Reports, effects.ReplicaReports)
}

// Wait returns once there is something to decide, or ctx has ended. It also returns on
// receiving from news or failed, which are for the caller's own sources of work.
func (l *Link) Wait(ctx context.Context, news, failed <-chan struct{}) {
	if l.status.changed {
		l.connectionChanged()
		return
	}
	var wake <-chan time.Time
	if l.wake != 0 {
		wake = time.After(uptime.Wait(l.wake))
	}
	select {
	case <-ctx.Done():
	case <-news:
	case <-failed:
	case <-l.Wake:
	case <-wake:
	case <-l.settle:
		l.Reconciler.Flush()
	case event := <-l.status.events:
		l.status.note(event)
		l.connectionChanged()
	case <-l.timer.C:
		l.onTimer()
	case a := <-l.acks:
		l.applyAck(a)
	case msg := <-l.orders:
		l.receive(msg)
	}
}

// ReceiveWaiting takes the orders that are waiting, so that they share one decision.
func (l *Link) ReceiveWaiting() {
	for range len(l.orders) {
		l.receive(<-l.orders)
	}
}

func (l *Link) receive(msg *nats.Msg) {
	data, whole := l.parts.Add(msg)
	if !whole {
		return
	}
	var order protocol.Order
	if err := codec.Unmarshal(data, &order); err != nil {
		l.Log.Warn("ignored an unreadable order", "error", err)
		return
	}
	if len(order.Start)+len(order.Replicas) > 0 {
		l.Measure()
	}
	l.noteOrder(order, l.Reconciler.Order(order))
}
