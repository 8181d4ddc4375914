package scheduler

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// Health tells other goroutines whether a worker serves its pools. The zero value is ready to use.
type Health struct {
	mu    sync.Mutex
	pools map[string]*standing
}

// standing is how a worker stands with one pool.
type standing struct {
	conn *nats.Conn
	// session is set from when it has read the ledger to its end, and ended is why the last one ended.
	session atomic.Pointer[session]
	ended   atomic.Pointer[error]
	writing atomic.Bool
	// census is read by the writer's loop, which answers at once.
	census chan chan core.Census
}

func (h *Health) of(pool string, conn *nats.Conn) *standing {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pools == nil {
		h.pools = map[string]*standing{}
	}
	if h.pools[pool] == nil {
		h.pools[pool] = &standing{conn: conn, census: make(chan chan core.Census)}
	}
	return h.pools[pool]
}

// Ready returns nil while the worker follows each of its pools, or writes it and can decide.
func (h *Health) Ready() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.pools) == 0 {
		return errors.New("the worker is starting")
	}
	for _, name := range slices.Sorted(maps.Keys(h.pools)) {
		if err := h.pools[name].ready(name); err != nil {
			return err
		}
	}
	return nil
}

func (p *standing) ready(name string) error {
	if !p.conn.IsConnected() {
		return errors.New("the worker is not connected to NATS")
	}
	if s := p.session.Load(); s != nil {
		return s.ready()
	}
	if ended := p.ended.Load(); ended != nil {
		return fmt.Errorf("the worker has not read the ledger of pool %s since this: %w", name, *ended)
	}
	return fmt.Errorf("the worker has not read the ledger of pool %s", name)
}

// leaseSilence is how long the lease may go unanswered before the worker is not ready.
const leaseSilence = 2 * streams.LeaseTTL

// progress is what a session shows of itself to health checks.
type progress struct {
	// leaseSeen is when NATS last said who holds the lease.
	leaseSeen atomic.Pointer[time.Time]
	holding   atomic.Bool
	// commitErr is the outcome of the last try at a commit that is not stored yet.
	commitErr atomic.Pointer[error]
}

// ready returns an error that says what keeps the session from following or from deciding.
func (s *session) ready() error {
	if err := s.commitErr.Load(); err != nil && *err != nil {
		return fmt.Errorf("the worker cannot commit to pool %s: %w", s.Pool, *err)
	}
	if err := s.Storage.DiskFull(); err != nil {
		return err
	}
	if seen := s.leaseSeen.Load(); seen == nil || time.Since(*seen) > leaseSilence {
		return fmt.Errorf("NATS does not say who writes pool %s; a majority of its servers must be up", s.Pool)
	}
	needed := []bus.Stream{bus.Ledger}
	if s.holding.Load() {
		needed = []bus.Stream{bus.Submissions, bus.Control}
	}
	for _, stream := range needed {
		if !s.store.Tailing(stream) {
			return fmt.Errorf("the worker is not reading the %s stream of pool %s", stream, s.Pool)
		}
	}
	return nil
}
