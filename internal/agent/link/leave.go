package link

import (
	"context"
	"time"

	"github.com/billet-sched/billet/internal/platform/uptime"
)

const (
	// handoverTimeout is how long a leaving host waits for the worker to move its top roles.
	handoverTimeout = 2 * time.Second
	flushTimeout    = time.Second
)

// Loop runs a host's loop until done holds or ctx ends.
type Loop func(ctx context.Context, done func() bool) error

// Leave marks the heartbeats from now on as a leaving host's, and sends one.
func (l *Link) Leave() {
	l.leaving = true
	l.Beat()
}

// HandOver takes orders after Leave, until they have moved every top role away or
// it is clear that they will not.
func (l *Link) HandOver(loop Loop) error {
	ctx, cancel := context.WithTimeout(context.Background(), handoverTimeout)
	defer cancel()
	replicas := l.Reconciler.Replicas
	return loop(ctx, func() bool {
		handedOver := !replicas.OrderedToLead() && !replicas.Leading()
		return handedOver || !l.status.connected()
	})
}

// Resign withdraws the top roles that are left, and gives that up to grace.
func (l *Link) Resign(grace time.Duration, loop Loop) error {
	l.Reconciler.Replicas.Resign(uptime.Now(), grace)
	// The extra time is for seeing the end of what the fence kills.
	ctx, cancel := context.WithTimeout(context.Background(), grace+flushTimeout)
	defer cancel()
	return loop(ctx, func() bool { return !l.Reconciler.Replicas.Leading() })
}

// Flush delivers the reports if it can do so soon, and then a last heartbeat.
func (l *Link) Flush() {
	if l.status.connected() {
		l.reporter.drain()
		l.Beat()
		_ = l.Conn.FlushTimeout(flushTimeout)
	}
}
