package client

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/platform/uptime"
)

// Lease is one replica's hold on a top role, in one epoch. It ends for good when the
// role is taken away or the program has been out of touch for three heartbeats,
// which is two before the pool would promote another replica. It does not wait for
// the handler. Its methods are safe for concurrent use.
type Lease struct {
	term   *term
	ctx    context.Context
	cancel context.CancelFunc
}

// Context ends with the lease. Run the work of the top role under it.
func (l *Lease) Context() context.Context { return l.ctx }

// Held reports whether the lease lasts, and is false for a nil one. Call it before
// each act that only a leader may do. It reads the clock, so it is right even when
// the program has just been paused or suspended and Context has yet to end.
func (l *Lease) Held() bool {
	if l == nil {
		return false
	}
	if uptime.Now() >= time.Duration(l.term.lapse.Load()) {
		l.term.cancel()
		return false
	}
	return l.ctx.Err() == nil
}

// term is one unbroken lease of the host. The leases of its replicas end when it does.
type term struct {
	name string
	// lapse is the uptime at which it ends, unless it is extended.
	lapse  atomic.Int64
	ctx    context.Context
	cancel context.CancelFunc
	// timer ends the term even while the loop is held up.
	timer *time.Timer
}

func (t *term) grant() *Lease {
	l := &Lease{term: t}
	l.ctx, l.cancel = context.WithCancel(t.ctx)
	return l
}

func (t *term) end() {
	if t != nil {
		t.timer.Stop()
		t.cancel()
	}
}

// enforce extends the present term, or ends it and begins another.
func (m *member) enforce(lease replica.Lease) {
	left := lease.Expiry - uptime.Now()
	if m.term == nil || m.term.name != lease.Term {
		m.term.end()
		m.term = &term{name: lease.Term}
		m.term.ctx, m.term.cancel = context.WithCancel(m.base)
		m.term.timer = time.AfterFunc(left, m.term.cancel)
	} else {
		m.term.timer.Reset(left)
	}
	m.term.lapse.Store(int64(lease.Expiry))
}
