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
	// settleFor is how long a worker follows a pool before it may relieve the writer.
	// It keeps one that fails at every takeover from ousting a sound one all the time.
	settleFor = 3 * time.Second
	// reliefInterval lets every lease show the new counts before the next pool moves.
	reliefInterval = 5 * leaseInterval
	// mendInterval is how often a pool that cannot be served is tried again.
	mendInterval = 30 * time.Second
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
	faults, seen := []error{p.Config.Validate()}, map[string]bool{}
	if len(p.Names) == 0 {
		faults = append(faults, errors.New("name at least one pool"))
	}
	for _, name := range p.Names {
		if faults = append(faults, api.CheckPool(name)); seen[name] {
			faults = append(faults, fmt.Errorf("pool %q is named twice", name))
		}
		seen[name] = true
	}
	return errors.Join(faults...)
}

// RunPools is Run for each pool, and warns of whatever weakens a promise. Workers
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
	warner := &warner{conn: p.Conn, synced: p.Embedded, log: p.Log}
	var mu sync.Mutex
	faults := make([]error, len(p.Names))
	note := func(i int, err error) error {
		mu.Lock()
		defer mu.Unlock()
		if faults[i] = err; slices.Contains(faults, nil) {
			return nil
		}
		return errors.Join(faults...)
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, name := range p.Names {
		cfg := shared
		cfg.Pool = name
		ready := func(store *streams.Store) {
			_ = note(i, nil) // This pool is served, so not all have failed.
			warner.check(ctx, name, store)
		}
		group.Go(func() error {
			for ok := true; ok; ok = wakeup.Sleep(ctx, mendInterval) {
				err := run(ctx, cfg, ready)
				if err == nil {
					break
				}
				if all := note(i, fmt.Errorf("pool %s: %w", name, err)); all != nil {
					return all
				}
				p.Log.Error().Err(err).Str("pool", name).Msg("cannot serve this pool; the others go on")
			}
			return nil
		})
	}
	return group.Wait()
}

// load counts the pools that a worker writes.
type load struct {
	mu       sync.Mutex
	count    int
	relieved time.Time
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

// mayRelieve reports whether to take a pool from a worker that writes so many. A move
// must leave the two more even than they were, so pools never go round in circles.
func (l *load) mayRelieve(theirs int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if theirs < l.count+2 || time.Since(l.relieved) < reliefInterval {
		return false
	}
	l.relieved = time.Now()
	return true
}
