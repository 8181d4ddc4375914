package replica

import (
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// Lease is how long the current term lasts, as protocol.LeaseBeats describes.
type Lease struct {
	Term string
	// Expiry is when top roles are withdrawn.
	Expiry Time
	// KillAt is the fencing deadline, when the runs bound to Term are killed. Those bound to an
	// earlier term keep the deadline that they had, or take this one if it is sooner.
	KillAt Time
}

// HeartbeatID ties an acknowledgement to its heartbeat.
type HeartbeatID struct {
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
	// lapseInterval is the interval that Expiry was counted in.
	lapseInterval time.Duration
	// held is set by the term's first acknowledgement.
	held bool
	// broken means that the term is over. Only a new term gives top roles again.
	broken bool
	// reconnected means that the pool is back in reach after a break.
	reconnected bool
	resigned    bool
}

// after returns the Expiry and the KillAt that follow from a heartbeat. The KillAt
// is a little early, so that what is killed then is dead by protocol.FenceBeats.
func (l *lease) after(sent Time) (lapse, fence Time) {
	early := min(l.interval/10, time.Second)
	return sent + protocol.LeaseBeats*l.interval, sent + protocol.FenceBeats*l.interval - early
}

func (l *lease) beginTerm(now Time) {
	l.series++
	l.Term = l.seed + "-" + strconv.FormatUint(l.series, 10)
	l.Expiry, l.KillAt = l.after(now)
	l.lapseInterval = l.interval
	l.held = false
	l.broken = false
	l.reconnected = false
}

// Lease returns the current lease. It can change with every other method.
func (rc *Reconciler) Lease() Lease { return rc.lease.Lease }

// Sending must be called before each heartbeat, with the interval that it states.
func (rc *Reconciler) Sending(now Time, interval time.Duration) HeartbeatID {
	l := &rc.lease
	if interval != l.interval {
		// The worker may judge by this heartbeat even if its acknowledgement is lost.
		l.series++
		l.interval = interval
		l.lapseInterval = min(l.lapseInterval, interval)
		lapse, fence := l.after(now)
		l.Expiry = min(l.Expiry, lapse)
		l.KillAt = min(l.KillAt, fence)
	}
	l.sent = now
	return HeartbeatID{Series: l.series, Sent: now}
}

// Acknowledged takes JetStream's acknowledgement of a heartbeat, and when it arrived.
func (rc *Reconciler) Acknowledged(at Time, t HeartbeatID) {
	l := &rc.lease
	lapse, fence := l.after(t.Sent)
	switch {
	case t.Series != l.series || at >= lapse:
	case l.broken || at >= l.Expiry:
		l.broken = true
		l.reconnected = true
	default:
		l.held = true
		l.lapseInterval = l.interval
		l.Expiry = max(l.Expiry, lapse)
		l.KillAt = max(l.KillAt, fence)
	}
}

// Break ends a term that the caller has found lapsed by itself.
func (rc *Reconciler) Break(term string) { rc.lease.broken = rc.lease.broken || term == rc.lease.Term }

// Resign withdraws every top role for good. What still leads after limit is killed.
func (rc *Reconciler) Resign(now Time, limit time.Duration) {
	l := &rc.lease
	l.broken = true
	l.resigned = true
	l.Expiry = min(l.Expiry, now)
	l.KillAt = min(l.KillAt, now+limit)
}

// stepLease renews a broken term only when there is a use for one, so that a host
// which leads nothing goes through an outage with one change of term.
func (rc *Reconciler) stepLease() {
	l := &rc.lease
	wanted := rc.OrderedToLead()
	lapsed := !l.broken && rc.now >= l.Expiry
	l.broken = l.broken || lapsed
	renew := l.broken && !l.resigned && (wanted || l.reconnected)
	if renew {
		l.beginTerm(rc.now)
		rc.effects.Heartbeat = true
	}
	if lapsed || renew {
		rc.expireReadiness()
	}
	if l.broken || !wanted {
		return
	}
	rc.due(l.Expiry)
	// Once an acknowledgement is overdue, heartbeats are repeated twice as fast.
	if l.held && rc.due(max(l.sent+l.lapseInterval/2, l.Expiry-l.lapseInterval*3/2)) {
		rc.effects.Heartbeat = true
		rc.due(rc.now + l.lapseInterval/2)
	}
}

// grants reports whether top roles may be held under a term.
func (l *lease) grants(term string) bool { return l.held && !l.broken && term == l.Term }
