package host

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// Observer hears of changes to hosts. It must not change the state.
type Observer interface {
	// HostOpened means that a host may have room for work that did not fit before.
	HostOpened(*Host)
	// HostMoved means that a host is about to change its zone, pod or cluster.
	HostMoved()
	HostForgotten(*Host)
}

type unobserved struct{}

func (unobserved) HostOpened(*Host)    {}
func (unobserved) HostMoved()          {}
func (unobserved) HostForgotten(*Host) {}

// Table is a pool's hosts, for reading.
type Table struct {
	byID      map[string]*Host
	sorted    []*Host
	suspended map[*Host]struct{}
	index     *placement.Index
	version   uint64
	observer  Observer
}

// Get returns a host, or nil.
func (x *Table) Get(id string) *Host { return x.byID[id] }

// Of returns the host of an account in the index.
func (x *Table) Of(account *fleet.Host) *Host { return x.byID[account.ID()] }

// All returns the hosts by id. The list is valid until a host is added or forgotten.
func (x *Table) All() []*Host { return x.sorted }

// Len counts the hosts.
func (x *Table) Len() int { return len(x.sorted) }

// Suspended returns the hosts that are suspended, by id.
func (x *Table) Suspended() []*Host { return slices.SortedFunc(maps.Keys(x.suspended), ByID) }

// Index returns the placement index of the hosts.
func (x *Table) Index() *placement.Index { return x.index }

// Version rises with every change to a host or its work. It is not stored, so it compares only within one process.
func (x *Table) Version() uint64 { return x.version }

// Shun keeps the tasks of some contexts off a host. That is the writer's own advice to the
// placement filters: it is not stored, and no change's effect depends on it.
func (x *Table) Shun(h *Host, work []fleet.Work) {
	h.AvoidedBy = work
	if x.byID[h.ID()] == h {
		x.reindex(h)
	}
}

func (x *Table) reindex(h *Host) {
	x.index.Update(h.Host)
	x.version++
	x.observer.HostOpened(h)
}

func (x *Table) search(id string) (int, bool) {
	return slices.BinarySearchFunc(x.sorted, id, func(h *Host, id string) int { return cmp.Compare(h.ID(), id) })
}

// Statuses yields the hosts whose ids sort after the given one.
func (x *Table) Statuses(after string) iter.Seq[api.HostStatus] {
	return func(yield func(api.HostStatus) bool) {
		from, found := x.search(after)
		if found {
			from++
		}
		for _, h := range x.sorted[from:] {
			status := h.Status()
			if h.Braked() {
				status.Reason = fmt.Sprintf("it fell silent with most other hosts, so its work is kept until %s, or until it is drained",
					h.brakeUntil.UTC().Format(time.RFC3339))
			}
			if !yield(status) {
				return
			}
		}
	}
}
