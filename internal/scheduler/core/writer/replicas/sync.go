package replicas

import (
	"cmp"
	"time"

	"github.com/billet-sched/billet/internal/platform/mutation"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
)

// This file gathers the evidence that moves a replica into or out of sync.

// checkLag is enough time for three checks to fail, which takes up to 23 s. It stands in
// for a check that a host cannot be asked to repeat.
const checkLag = 30 * time.Second

// beatJitter allows for one host's heartbeat taking longer to arrive than another's.
const beatJitter = 250 * time.Millisecond

// syncReview is about a replica that keeps up and is not in sync, or is in sync and does not keep up.
// It starts again when the replica's state or its source changes.
type syncReview struct {
	source *service.Replica
	began  time.Time
	// ping is the commit whose order the source's host must echo, or zero. That the host
	// is not lost says only that it was alive within the host timeout.
	ping uint64
	// recheck is the AsOf that the review has asked for, or zero.
	recheck uint64
}

// ping is a partition's wait for a host to echo a commit.
type ping struct {
	partition *service.Partition
	commit    uint64
}

// ReplicaStateChanged starts a replica's review again.
func (c *Controller) ReplicaStateChanged(r *service.Replica) { c.dropReview(r) }

func (c *Controller) dropReview(r *service.Replica) {
	if notes := c.replicas[r]; notes != nil {
		notes.review = syncReview{}
	}
}

// impaired reports whether a replica is failing, or has long been starting.
func (c *Controller) impaired(r *service.Replica) bool {
	return r.Failing() || r.Starting() && c.Now().Sub(r.Since()) >= c.moveTimeout()
}

// indispensable reports whether no other replica is known to hold what this one does.
func (c *Controller) indispensable(r *service.Replica) bool {
	standsIn := func(other *service.Replica) bool {
		return other != r && other.Available() && !c.impaired(other) && (other.LedLast() || !r.LedLast())
	}
	return r.Service().WaitsForCopy() && r.InSync() && !r.Partition().Any(standsIn)
}

// silent reports whether a host is lost, or has missed its last heartbeat.
func (c *Controller) silent(h *host.Host) bool { return h.Lost || c.Agent(h).Overdue() }

// keepsUp reports whether a replica is ready, and nothing suggests that it has stopped being so.
// Its state alone lags, by three failed checks or by the host timeout.
func (c *Controller) keepsUp(r *service.Replica) bool {
	return r.Ready() && !r.Report().CheckFailed && !c.silent(r.Host())
}

// sourceOf returns a partition's Source. Of several, it prefers one that keeps up.
func (c *Controller) sourceOf(p *service.Partition) *service.Replica {
	best := p.Find(func(r *service.Replica) bool { return r.Serves() && r.Available() && c.keepsUp(r) })
	return cmp.Or(best, p.Source())
}

// outlived reports whether a host was still heard after a silent one had missed a heartbeat.
// A writer knows nothing of heartbeats from before its takeover, so it counts from then at the earliest.
func (c *Controller) outlived(alive, silent *host.Host) bool {
	interval := c.Config.IntervalOf(silent)
	return c.Agent(alive).Heard.Sub(later(c.Agent(silent).Heard, c.tookOver)) > interval+beatJitter
}

// hasMissedWrites reports whether a copy's host is silent, and a leader has served since.
func (c *Controller) hasMissedWrites(r *service.Replica) bool {
	if !c.silent(r.Host()) || !r.InSync() || !r.Service().WaitsForCopy() {
		return false
	}
	source := c.sourceOf(r.Partition())
	return source != nil && c.outlived(source.Host(), r.Host())
}

// missedHandover reports whether a copy's host has been silent since before the last leader gave up
// its role. That leader is within reach and has every write, and the copy may lack the last ones.
func (c *Controller) missedHandover(r *service.Replica) bool {
	ledLater := func(last *service.Replica) bool {
		return last.LedLast() && last.Available() && !c.silent(last.Host()) &&
			c.ofReplica(last).demoted.After(c.Agent(r.Host()).Heard)
	}
	return r.InSync() && !r.LedLast() && c.silent(r.Host()) && r.Partition().Any(ledLater)
}

// trackSync moves replicas into and out of sync.
func (c *Controller) trackSync(p *service.Partition) {
	if !p.Service().WaitsForCopy() {
		return
	}
	if !p.HasData() {
		if first := p.Find(func(r *service.Replica) bool { return r.Serves() && r.Host().CanLead() }); first != nil {
			c.setData(first, change.DataLatest)
		}
	}
	source := c.sourceOf(p)
	for _, r := range p.Members() {
		switch {
		case source == nil && c.missedHandover(r):
			c.setData(r, change.DataOld)
		case source == nil || r == source:
			c.dropReview(r)
		case r.InSync() && r.Relocated():
			c.setData(r, change.DataNone)
			c.markDirty(p)
		case c.hasMissedWrites(r):
			c.setData(r, change.DataOld)
		case r.InSync() != c.keepsUp(r):
			c.reviewSync(r, source)
		default:
			c.dropReview(r)
		}
	}
}

func (c *Controller) noted(r *service.Replica) *change.ReplicaNoted {
	return &change.ReplicaNoted{ReplicaReport: change.ReplicaReport{ReplicaRef: c.ref(r, ""), Report: r.Report()}}
}

func (c *Controller) setData(r *service.Replica, data change.Data) {
	noted := c.noted(r)
	noted.Data = data
	c.Decide(noted)
	c.dropReview(r)
}

func rechecks(h *host.Host) bool { return h.Has(protocol.FeatureRecheck) }

// predatesReturn reports whether readiness of that date is from before the replica's host came back.
func predatesReturn(r *service.Replica, asOf uint64) bool {
	return asOf < r.Returned() && rechecks(r.Host()) && !mutation.On(mutation.TrustOutdatedReports)
}

// noteReadiness takes the date of a report of being ready, and reports whether the report counts. An
// agent follows an outdated one with another. A program does not, since it has no check to repeat.
func (c *Controller) noteReadiness(r *service.Replica, asOf uint64) bool {
	if predatesReturn(r, asOf) && !r.Host().IsProgram() {
		return false
	}
	notes := c.ofReplica(r)
	if predatesReturn(r, notes.asOf) && !predatesReturn(r, asOf) {
		notes.review = syncReview{}
	}
	if notes.asOf != asOf && notes.recheck != 0 {
		c.markDirty(r.Partition())
	}
	notes.asOf = asOf
	return true
}

// reviewSync puts a replica that keeps up in sync, or takes another out of it, once the evidence is in.
func (c *Controller) reviewSync(r, source *service.Replica) {
	review := &c.ofReplica(r).review
	if review.source != source {
		*review = syncReview{source: source, began: c.Now()}
	}
	if c.keepsUp(r) {
		c.reviewReady(r, review)
	} else {
		c.reviewUnready(r, review)
	}
}

func (c *Controller) reviewReady(r *service.Replica, review *syncReview) {
	if caughtUp := review.began.Add(checkLag); !showsCatchUp(r) && c.Now().Before(caughtUp) {
		c.markDirtyAt(r.Partition(), caughtUp)
		return
	}
	if !mutation.On(mutation.SkipLeaderPing) && !c.sourceAnswered(review) {
		return
	}
	switch {
	case predatesReturn(r, c.ofReplica(r).asOf):
		if review.recheck == 0 {
			review.recheck = r.Returned()
			c.orderRecheck(r, review.recheck)
		}
	case !mayHaveOldCheck(r) || c.passedNewCheck(r, review):
		c.setData(r, change.DataLatest)
	}
}

// mayHaveOldCheck reports whether a replica fell behind without its host being lost. It may
// have stayed ready meanwhile, by a check that it passed before.
func mayHaveOldCheck(r *service.Replica) bool {
	return r.Data() == change.DataOld && r.Returned() == 0 && repeatsCheck(r)
}

// repeatsCheck reports whether a replica has a check that its host runs again when asked.
func repeatsCheck(r *service.Replica) bool { return len(r.Spec().Ready) > 0 && rechecks(r.Host()) }

// passedNewCheck reports whether a replica has passed the check that a review's first call asks for.
func (c *Controller) passedNewCheck(r *service.Replica, review *syncReview) bool {
	if review.recheck == 0 {
		c.sendNumberedOrder(r)
		review.recheck = r.Host().OrderNumber()
		c.orderRecheck(r, review.recheck)
	}
	return c.ofReplica(r).asOf >= review.recheck
}

// reviewUnready allows for a copy that fails its check only because its leader hangs. A
// check that the leader passes afterwards rules that out, and so does checkLag.
func (c *Controller) reviewUnready(r *service.Replica, review *syncReview) {
	source := review.source
	failsCheck := r.Failing() && !r.Interrupted() || r.Ready() && r.Report().CheckFailed
	leaderMayHang := failsCheck && !c.silent(r.Host()) && len(source.Spec().Ready) > 0
	switch {
	case leaderMayHang && repeatsCheck(source) && c.passedNewCheck(source, review):
		c.setData(r, change.DataOld)
	case leaderMayHang && r.Ready():
		// Its next checks either pass, or make it failing.
	case leaderMayHang && c.Now().Sub(r.Since()) < checkLag:
		c.markDirtyAt(r.Partition(), r.Since().Add(checkLag))
	case c.sourceAnswered(review):
		c.setData(r, change.DataOld)
	}
}

// sourceAnswered reports whether the source's host has answered a review's ping, which the first call sends.
func (c *Controller) sourceAnswered(review *syncReview) bool {
	if review.ping == 0 {
		review.ping = c.sendPing(review.source)
	}
	return c.echoed(review.source.Host(), review.ping)
}

// showsCatchUp reports whether a replica's readiness can show that it has caught up. After its host
// was lost, that takes a check or a program's Add, and a host that repeats it.
func showsCatchUp(r *service.Replica) bool {
	return r.Returned() == 0 || rechecks(r.Host()) && (r.Host().IsProgram() || len(r.Spec().Ready) > 0)
}

// orderRecheck asks a replica's host for readiness that dates from the given order or a later one.
func (c *Controller) orderRecheck(r *service.Replica, orderNumber uint64) {
	c.ofReplica(r).recheck = orderNumber
	c.sendNumberedOrder(r)
	c.OrderReplica(r)
}

// recheckToOrder returns an order's Recheck. A program may lose a replica's data by
// dropping it, so it is asked only while the replica is behind a source.
func (c *Controller) recheckToOrder(r *service.Replica) uint64 {
	notes := c.replicas[r]
	if notes == nil || r.Host().IsProgram() && (r.InSync() || r.Partition().Source() == nil) {
		return 0
	}
	return notes.recheck
}

// sendNumberedOrder has this commit give a replica's host an order with a new number.
func (c *Controller) sendNumberedOrder(r *service.Replica) {
	if r.Host().OrderedIn() != c.Position().Commit() {
		noted := c.noted(r)
		noted.Ping = true
		c.Decide(noted)
	}
	c.Order(r.Host())
}

// sendPing sends the source's host an order, and then asks it for a heartbeat. It returns the commit to echo.
func (c *Controller) sendPing(source *service.Replica) uint64 {
	h, commit := source.Host(), c.Position().Commit()
	earlier := c.pinged[h]
	if len(earlier) == 0 || earlier[len(earlier)-1].commit != commit {
		c.sendNumberedOrder(source)
		c.Notify(h.ID(), h.Instance(), protocol.Order{WantHeartbeat: true})
	}
	c.pinged[h] = append(earlier, ping{source.Partition(), commit})
	return commit
}

// AwaitsEcho reports whether a host has been pinged, and has yet to answer.
func (c *Controller) AwaitsEcho(h *host.Host) bool { return len(c.pinged[h]) > 0 }

func (c *Controller) echoed(h *host.Host, commit uint64) bool {
	echo := c.Agent(h).Echo
	return echo.Writer == c.Token().Writer && echo.Ledger >= commit
}

// collectPings has the partitions reconciled whose pings have been answered, or never will be.
func (c *Controller) collectPings() {
	for h, pings := range c.pinged {
		for len(pings) > 0 && (h.Lost || c.echoed(h, pings[0].commit)) {
			c.markDirty(pings[0].partition)
			pings = pings[1:]
		}
		if len(pings) == 0 {
			delete(c.pinged, h)
		} else {
			c.pinged[h] = pings
		}
	}
}
