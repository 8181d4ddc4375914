package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// stealAfter is how long a worker follows a pool before it may steal the lease of a busier writer.
	// It keeps one that fails at every takeover from ousting a sound one all the time.
	stealAfter = 3 * time.Second
	// stealInterval lets every lease show the new counts before the next pool moves.
	stealInterval = 5 * leaseInterval
	// poolRetryInterval is how often a pool that cannot be served is tried again.
	poolRetryInterval = 30 * time.Second
)

// Pools describes a worker that serves several pools alike. Config.Pool is ignored.
type Pools struct {
	Config
	Names []string
	// Embedded says that the servers are Billet's own, which sync every write.
	Embedded bool
}

// Validate reports every fault in the settings.
func (p Pools) Validate() error {
	p.Pool = ""
	faults := []error{p.Config.Validate()}
	seen := map[string]bool{}
	if len(p.Names) == 0 {
		faults = append(faults, errors.New("name at least one pool"))
	}
	for _, name := range p.Names {
		faults = append(faults, api.CheckPool(name))
		if seen[name] {
			faults = append(faults, fmt.Errorf("pool %q is named twice", name))
		}
		seen[name] = true
	}
	return errors.Join(faults...)
}

// RunPools is Run for each pool, and warns of whatever weakens their durability. Workers
// that serve the same pools share the writing between them.
//
// A pool that Run gives up on is logged as an error and tried again, while the rest
// go on. RunPools returns an error once that is true of them all.
func RunPools(ctx context.Context, p Pools) error {
	if err := p.Validate(); err != nil {
		return err
	}
	shared := p.withDefaults()
	shared.embedded = p.Embedded
	warner := &durabilityWarner{conn: p.Conn, synced: p.Embedded, log: p.Log}
	faults := &poolFaults{byPool: make([]error, len(p.Names))}
	group, ctx := errgroup.WithContext(ctx)
	for i, name := range p.Names {
		cfg := shared
		cfg.Pool = name
		ready := func(store *streams.Store) {
			_ = faults.set(i, nil) // This pool is served, so not all have failed.
			warner.check(ctx, name, store)
		}
		group.Go(func() error {
			for {
				err := run(ctx, cfg, ready)
				if err == nil {
					return nil
				}
				if all := faults.set(i, fmt.Errorf("pool %s: %w", name, err)); all != nil {
					return all
				}
				p.Log.Error().Err(err).Str("pool", name).Msg("cannot serve this pool; the others go on")
				if !wakeup.Sleep(ctx, poolRetryInterval) {
					return nil
				}
			}
		})
	}
	return group.Wait()
}

// poolFaults has why each pool cannot be served, or nil.
type poolFaults struct {
	mu     sync.Mutex
	byPool []error
}

// set returns every fault once all pools have one, and until then nil.
func (f *poolFaults) set(pool int, fault error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.byPool[pool] = fault
	if slices.Contains(f.byPool, nil) {
		return nil
	}
	return errors.Join(f.byPool...)
}

// load counts the pools that a worker writes.
type load struct {
	mu        sync.Mutex
	count     int
	lastSteal time.Time
}

func (l *load) add(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count += n
}

func (l *load) pools() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count
}

// maySteal reports whether to take a pool from a worker that writes so many. A move
// must leave the two more even than they were, so pools never go round in circles.
func (l *load) maySteal(theirs int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if theirs < l.count+2 || time.Since(l.lastSteal) < stealInterval {
		return false
	}
	l.lastSteal = time.Now()
	return true
}
