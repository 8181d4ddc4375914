package replica

import (
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// Lease is how long the current term lasts, as wire.LeaseBeats describes.
type Lease struct {
	Term string
	// Lapse is when top roles are withdrawn.
	Lapse Time
	// Fence is when the runs bound to Term are killed. Those bound to an earlier
	// term keep the fence that they had, or take this one if it is sooner.
	Fence Time
}

// Ticket ties an acknowledgement to its heartbeat.
type Ticket struct {
	Series uint64
	Sent   Time
}

// lease counts a term from its beginning rather than from its first acknowledgement.
// A worker may have stored the term, given it roles and lost the host before one arrives.
type lease struct {
	Lease
	seed string
	// series changes with the term and the interval, which voids earlier tickets.
	series   uint64
	interval time.Duration
	sent     Time
	// pace is the interval that Lapse was counted in.
	pace time.Duration
	// held is set by the term's first acknowledgement.
	held bool
	// broken is for good: only a new term gives top roles again.
	broken bool
	// heard means that the pool is back in reach after a break.
	heard    bool
	resigned bool
}

// after returns the lapse and the fence that follow from a heartbeat. The fence
// comes a little early, so that what it kills is dead by wire.FenceBeats.
func (l *lease) after(sent Time) (lapse, fence Time) {
	return sent + protocol.LeaseBeats*l.interval, sent + protocol.FenceBeats*l.interval - min(l.interval/10, time.Second)
}

func (l *lease) beginTerm(now Time) {
	l.series++
	l.Term = l.seed + "-" + strconv.FormatUint(l.series, 10)
	l.Lapse, l.Fence = l.after(now)
	l.pace, l.held, l.broken, l.heard = l.interval, false, false, false
}

// Lease returns the current lease. It can change with every other method.
func (k *Keeper) Lease() Lease { return k.lease.Lease }

// Sending must be called before each heartbeat, with the interval that it states.
func (k *Keeper) Sending(now Time, interval time.Duration) Ticket {
	l := &k.lease
	if interval != l.interval {
		// The worker may judge by this heartbeat even if its acknowledgement is lost.
		l.series++
		l.interval, l.pace = interval, min(l.pace, interval)
		lapse, fence := l.after(now)
		l.Lapse, l.Fence = min(l.Lapse, lapse), min(l.Fence, fence)
	}
	l.sent = now
	return Ticket{Series: l.series, Sent: now}
}

// Acknowledged takes JetStream's acknowledgement of a heartbeat, and when it arrived.
func (k *Keeper) Acknowledged(at Time, t Ticket) {
	l := &k.lease
	lapse, fence := l.after(t.Sent)
	switch {
	case t.Series != l.series || at >= lapse:
	case l.broken || at >= l.Lapse:
		l.broken, l.heard = true, true
	default:
		l.held, l.pace = true, l.interval
		l.Lapse, l.Fence = max(l.Lapse, lapse), max(l.Fence, fence)
	}
}

// Break ends a term that the caller has found lapsed by itself.
func (k *Keeper) Break(term string) { k.lease.broken = k.lease.broken || term == k.lease.Term }

// Resign withdraws every top role for good. What still leads after limit is killed.
func (k *Keeper) Resign(now Time, limit time.Duration) {
	l := &k.lease
	l.broken, l.resigned = true, true
	l.Lapse, l.Fence = min(l.Lapse, now), min(l.Fence, now+limit)
}

// stepLease renews a broken term only when there is a use for one, so that a host
// which leads nothing goes through an outage with one change of term.
func (k *Keeper) stepLease() {
	l, wanted := &k.lease, k.Entrusted()
	lapsed := !l.broken && k.now >= l.Lapse
	l.broken = l.broken || lapsed
	renew := l.broken && !l.resigned && (wanted || l.heard)
	if renew {
		l.beginTerm(k.now)
		k.effects.Beat = true
	}
	if lapsed || renew {
		k.expireReadiness()
	}
	if l.broken || !wanted {
		return
	}
	k.due(l.Lapse)
	// Once an acknowledgement is overdue, heartbeats are repeated twice as fast.
	if l.held && k.due(max(l.sent+l.pace/2, l.Lapse-l.pace*3/2)) {
		k.effects.Beat = true
		k.due(k.now + l.pace/2)
	}
}

// grants reports whether top roles may be held under a term.
func (l *lease) grants(term string) bool { return l.held && !l.broken && term == l.Term }
