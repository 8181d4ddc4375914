package host

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
)

// Save adds the hosts to a snapshot.
func (x *Table) Save(to *snapshot.Snapshot) {
	to.Pool.Planners = x.index.Snapshot()
	for hosts := range slices.Chunk(x.sorted, snapshot.PartLength) {
		var part snapshot.Part
		for _, h := range hosts {
			part.Hosts = append(part.Hosts, h.image())
		}
		to.Parts = append(to.Parts, part)
	}
}

func (h *Host) image() snapshot.Host {
	image := snapshot.Host{
		Spec: h.Spec(), Instance: h.instance, Term: h.term, Number: h.orderNumber, OwnersSince: h.ownersSince,
		Interval: h.interval, Memory: h.Measured, Paused: h.Paused, Short: h.ShortOf, Left: h.left,
		HeldByTask: h.Hold().Task, HeldBy: h.Hold().Context, Declined: snapshot.At(h.declinedAt),
		Lost: h.Lost, LostAt: snapshot.At(h.lostAt), BrakeUntil: snapshot.At(h.brakeUntil),
		Draining: h.Draining, Drained: h.drained, Deadline: snapshot.At(h.drainDeadline),
		Aside: h.Quarantine, AsideUntil: snapshot.At(h.suspendedUntil), Announced: h.quarantined, Strikes: h.strikes,
	}
	for _, at := range h.losses {
		image.Losses = append(image.Losses, snapshot.At(at))
	}
	return image
}

// Loader fills an empty store from a snapshot.
type Loader struct {
	store *Store
	holds map[*Host]fleet.Hold
}

// Loader returns a loader for the store.
func (s *Store) Loader() *Loader { return &Loader{store: s, holds: map[*Host]fleet.Hold{}} }

// Load adds the hosts of a part.
func (l *Loader) Load(part *snapshot.Part) {
	for i := range part.Hosts {
		image := &part.Hosts[i]
		h := l.store.add(image.Spec)
		h.restore(image)
		l.holds[h] = fleet.Hold{Task: image.HeldByTask, Context: image.HeldBy}
		l.store.listIfSuspended(h)
		l.store.Changed(h)
	}
}

// Finish sets what loading the hosts' work has disturbed. Call it after the other loaders have finished.
func (l *Loader) Finish(pool *snapshot.Pool) {
	for h, hold := range l.holds {
		h.SetHold(hold)
	}
	l.store.index.Restore(pool.Planners)
}

func (h *Host) restore(image *snapshot.Host) {
	h.instance = image.Instance
	h.term = image.Term
	h.orderNumber = image.Number
	h.ownersSince = image.OwnersSince
	h.interval = image.Interval
	h.Measured = image.Memory
	h.Paused = image.Paused
	h.ShortOf = image.Short
	h.left = image.Left
	h.declinedAt = image.Declined.Time()
	h.Lost = image.Lost
	h.lostAt = image.LostAt.Time()
	h.brakeUntil = image.BrakeUntil.Time()
	h.Draining = image.Draining
	h.drained = image.Drained
	h.drainDeadline = image.Deadline.Time()
	h.Quarantine = image.Aside
	h.suspendedUntil = image.AsideUntil.Time()
	h.quarantined = image.Announced
	h.strikes = image.Strikes
	for _, at := range image.Losses {
		h.losses = append(h.losses, at.Time())
	}
}
