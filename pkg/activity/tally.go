package activity

import (
	"math"

	"github.com/billet-sched/billet/pkg/api"
)

// Entry names one task of a tally and the full path of its leaf queue.
type Entry struct {
	Task  string `json:"task"`
	Queue string `json:"queue"`
	// Fulfilled marks an allocation that ends a reservation.
	Fulfilled bool `json:"fulfilled,omitempty"`
}

// Tally counts decisions of one kind. Count is always the length of Entries, and
// Resources their sum.
type Tally struct {
	Count     int           `json:"count"`
	Resources api.Resources `json:"resources"`
	Entries   []Entry       `json:"entries"`
}

func (t *Tally) add(resources api.Resources, entries ...Entry) {
	t.Entries = append(t.Entries, entries...)
	t.Count = len(t.Entries)
	for name, q := range resources {
		t.Resources[name] += min(q, math.MaxInt64-t.Resources[name]) // The sum saturates.
	}
}

// Tallies accounts for the committed decisions of one pass, not for the standing
// state. Skips, rejections and releases leave no mark.
type Tallies struct {
	Allocations  Tally `json:"allocations"`
	Reservations Tally `json:"reservations"`
	// Renewals counts reservations that were looked at and kept.
	Renewals int `json:"renewals"`
}

// NewTallies returns tallies whose totals and lists are empty rather than absent.
func NewTallies() Tallies {
	return Tallies{
		Allocations:  Tally{Resources: api.Resources{}, Entries: []Entry{}},
		Reservations: Tally{Resources: api.Resources{}, Entries: []Entry{}},
	}
}

// Allocate records a placement.
func (t *Tallies) Allocate(e Entry, resources api.Resources) { t.Allocations.add(resources, e) }

// Reserve records a new reservation, for the task's whole request.
func (t *Tallies) Reserve(e Entry, resources api.Resources) { t.Reservations.add(resources, e) }

// Renew records a reservation that still does not fit and is kept.
func (t *Tallies) Renew() { t.Renewals++ }

// Add sums a child's tallies into t: a record's into its pass, or a queue's into its parent's.
func (t *Tallies) Add(child Tallies) {
	t.Allocations.add(child.Allocations.Resources, child.Allocations.Entries...)
	t.Reservations.add(child.Reservations.Resources, child.Reservations.Entries...)
	t.Renewals += child.Renewals
}

// First returns the first allocation or, failing that, the first reservation.
func (t Tallies) First() (Entry, bool) {
	for _, entries := range [][]Entry{t.Allocations.Entries, t.Reservations.Entries} {
		if len(entries) > 0 {
			return entries[0], true
		}
	}
	return Entry{}, false
}
