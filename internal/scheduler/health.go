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
	"github.com/billet-sched/billet/internal/scheduler/filestore"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// Health tells other goroutines whether a worker serves its pools. The zero value is ready to use.
type Health struct {
	mu    sync.Mutex
	pools map[string]*poolStatus
}

// poolStatus is what health checks and metrics can see of a worker's work on one pool.
type poolStatus struct {
	conn *nats.Conn
	// session is nil until the present one has read the ledger to its end.
	session atomic.Pointer[session]
	// lastErr is why the previous session ended.
	lastErr atomic.Pointer[error]
	writing atomic.Bool
	// files is nil unless this worker is the writer.
	files atomic.Pointer[filestore.Store]
	// census takes a request for the pool's numbers to the writer's loop, which answers at once.
	census chan chan core.Census
}

func (h *Health) of(pool string, conn *nats.Conn) *poolStatus {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.pools == nil {
		h.pools = map[string]*poolStatus{}
	}
	if h.pools[pool] == nil {
		h.pools[pool] = &poolStatus{conn: conn, census: make(chan chan core.Census)}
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

func (p *poolStatus) ready(name string) error {
	if !p.conn.IsConnected() {
		return errors.New("the worker is not connected to NATS")
	}
	if s := p.session.Load(); s != nil {
		return s.ready()
	}
	if lastErr := p.lastErr.Load(); lastErr != nil {
		return fmt.Errorf("the worker has not read the ledger of pool %s since this: %w", name, *lastErr)
	}
	return fmt.Errorf("the worker has not read the ledger of pool %s", name)
}

// leaseSilenceLimit is how long the lease may go unanswered before the worker is not ready.
const leaseSilenceLimit = 2 * streams.LeaseTTL

// sessionHealth is what a session shows of itself to health checks.
type sessionHealth struct {
	// leaseSeen is when NATS last said who holds the lease.
	leaseSeen  atomic.Pointer[time.Time]
	holdsLease atomic.Bool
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
	if seen := s.leaseSeen.Load(); seen == nil || time.Since(*seen) > leaseSilenceLimit {
		return fmt.Errorf("NATS does not say who writes pool %s; a majority of its servers must be up", s.Pool)
	}
	needed := []bus.Stream{bus.Ledger}
	if s.holdsLease.Load() {
		needed = []bus.Stream{bus.Submissions, bus.Control}
	}
	for _, stream := range needed {
		if !s.store.Tailing(stream) {
			return fmt.Errorf("the worker is not reading the %s stream of pool %s", stream, s.Pool)
		}
	}
	return nil
}
