package core

import (
	"slices"
	"time"
)

// When several tasks of one context fail in a row on one host, either the host or their inputs are at
// fault. The context then shuns the host, which stays in service for other work, and sends it one task
// at a time as a trial. A trial is fair if it follows a success elsewhere that began after the host's
// last failure, since a run of bad inputs would have failed there too. Only fair trials lead to quarantine.
const (
	// A host is quarantined once it has failed fairTrials, or flakyTrials if the work also fails on good hosts.
	fairTrials, flakyTrials = 3, 10
	// Without a success elsewhere, a trial follows a pause. That begins at firstTrialPause, and grows fourfold maxPauseSteps times.
	firstTrialPause, maxPauseSteps = 2 * time.Second, 5
	maxDoubts                      = 1024
)

// doubt is one context's suspicion of one host.
type doubt struct {
	host *host
	// failure is the context's latest on the host, and failedAt its time.
	failure  *task
	failedAt time.Time
	// trial is the last task that was sent as one. fair is about that or, while open is set, the next.
	trial      *task
	open, fair bool
	// failedTrials counts the fair ones, and pauses the others.
	failedTrials, pauses int
	nextTrial            time.Time
}

func (s *State) doubtOf(t *task) *doubt {
	for _, d := range s.doubts {
		if d.host == t.last().host && d.failure.work() == t.work() {
			return d
		}
	}
	return nil
}

// doubtAfter weighs a quick failure that has not got its host quarantined.
func (s *State) doubtAfter(t *task) {
	h, d := t.last().host, s.doubtOf(t)
	if d == nil {
		failures := 0
		for _, other := range h.streak {
			failures += oneIf(other.work() == t.work())
		}
		if failures < blameAfter || len(s.doubts) == maxDoubts {
			return
		}
	}
	v := s.verdictOn(t, h, s.peers(h), relatedWork)
	switch {
	case s.clears(v, h, t):
		s.dropDoubtsIf(func(other *doubt) bool { return other == d })
	case d == nil:
		d = &doubt{host: h, failure: t, failedAt: s.now}
		s.doubts = append(s.doubts, d)
		s.shun(d)
	default:
		d.failure, d.failedAt = t, s.now
		d.failedTrials += oneIf(t == d.trial && d.fair)
		if d.failedTrials >= flakyTrials || d.failedTrials >= fairTrials && v.flaky == 0 {
			s.quarantine(h, t)
		}
	}
}

// clears reports whether nothing speaks against a host on which t has failed: the work
// does no better elsewhere, or some of it runs well here.
func (s *State) clears(elsewhere verdict, h *host, t *task) bool {
	if elsewhere.well == 0 && (elsewhere.failed > 0 || elsewhere.young == 0) || elsewhere.flaky > elsewhere.well {
		return true
	}
	for _, other := range h.active {
		if relatedWork(t, other) && s.outlasts(other, t) {
			return true
		}
	}
	return false
}

// weighSuccess grants a fair trial to the hosts that failed related work before t began.
func (s *State) weighSuccess(t *task) {
	for _, d := range slices.Clone(s.doubts) {
		if slices.Contains(d.host.streak, t) {
			s.judge(d.host) // A retry has succeeded with the very input that failed there.
		}
		if relatedWork(t, d.failure) && t.last().since.After(d.failedAt) && slices.Contains(s.doubts, d) {
			s.openTrial(d, true)
		}
	}
}

// reviewDoubts ends the doubts that are settled, and grants the trials that are due.
func (s *State) reviewDoubts() {
	if len(s.doubts) == 0 {
		return
	}
	// Each takes a look at many tasks, so they take turns.
	const perTick = 16
	due := slices.Clone(s.doubts[:min(len(s.doubts), perTick)])
	s.doubts = append(s.doubts[len(due):], due...)
	for _, d := range due {
		h, t := d.host, d.failure
		peers := s.peers(h)
		wellSince := func(peer *task) bool {
			return relatedWork(t, peer) && peer.last().since.After(d.failedAt) && s.outlasts(peer, t)
		}
		switch {
		case h.Lost || !s.ContextOpen(t.context) || s.clears(s.verdictOn(t, h, peers, relatedWork), h, t):
			s.dropDoubtsIf(func(other *doubt) bool { return other == d })
		case slices.ContainsFunc(peers, wellSince):
			s.openTrial(d, true)
		case !d.open && !s.now.Before(d.nextTrial):
			d.pauses++
			s.openTrial(d, false)
		}
	}
}

// openTrial lets one task of the context onto the host, unless the last trial is still under way.
func (s *State) openTrial(d *doubt, fair bool) {
	if t := d.trial; t != nil && t.active() && t.last().host == d.host {
		return
	}
	d.trial, d.fair = nil, fair
	if !d.open {
		d.open = true
		s.listShunned(d.host)
	}
}

// closeTrial takes note of a task that has just been placed.
func (s *State) closeTrial(t *task) {
	if d := s.doubtOf(t); d != nil {
		d.trial = t
		s.shun(d)
	}
}

func (s *State) shun(d *doubt) {
	d.open, d.nextTrial = false, s.now.Add(firstTrialPause<<(2*min(d.pauses, maxPauseSteps)))
	s.listShunned(d.host)
}

func (s *State) dropDoubts(h *host) {
	s.dropDoubtsIf(func(d *doubt) bool { return d.host == h })
}

func (s *State) dropDoubtsIf(settled func(*doubt) bool) {
	var hosts []*host
	s.doubts = slices.DeleteFunc(s.doubts, func(d *doubt) bool {
		if !settled(d) {
			return false
		}
		hosts = append(hosts, d.host)
		return true
	})
	for _, h := range hosts {
		s.listShunned(h)
	}
}

// listShunned tells the filters which contexts stay off a host.
func (s *State) listShunned(h *host) {
	h.Shunned = nil
	for _, d := range s.doubts {
		if d.host == h && !d.open {
			h.Shunned = append(h.Shunned, d.failure.work())
		}
	}
	if s.hosts[h.ID()] == h {
		s.changed(h)
	}
}
