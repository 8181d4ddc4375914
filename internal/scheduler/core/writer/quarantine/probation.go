package quarantine

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
)

// When several tasks of one context fail in a row on one host, either the host or their inputs are at
// fault. The host is then on probation with that context: it stays in service for other work, and gets one
// task of the context at a time as a trial. A trial is fair if it follows a success elsewhere that began after
// the host's last failure, since a run of bad inputs would have failed there too. Only fair trials lead to quarantine.
const (
	// A host is quarantined once it has failed fairTrials, or flakyTrials if the work also fails on good hosts.
	fairTrials, flakyTrials = 3, 10
	// Without a success elsewhere, a trial follows a pause. That begins at firstTrialPause, and grows fourfold maxPauseSteps times.
	firstTrialPause, maxPauseSteps = 2 * time.Second, 5

	maxProbations = 1024
	// reviewsPerTick bounds the probations that a tick reviews, since each takes a look at many tasks.
	reviewsPerTick = 16
)

// probation is that of one host with one context.
type probation struct {
	host *host.Host
	// failure is the context's latest on the host, and failedAt its time.
	failure  *failure
	failedAt time.Time
	// trial is the last task that was sent as one.
	trial *task.Task
	// open means that the host may take the next trial. fair is about that one, or else about the last.
	open, fair bool
	// failedTrials counts the fair trials that failed, and pauses the trials that were not fair.
	failedTrials, pauses int
	nextTrial            time.Time
}

// HasProbation reports whether any host is on probation with a context.
func (m *Monitor) HasProbation(work fleet.Work) bool {
	return slices.ContainsFunc(m.probations, func(p *probation) bool { return p.failure.Work() == work })
}

// probationOf returns the probation of a task's host with its context, or nil.
func (m *Monitor) probationOf(t *task.Task) *probation {
	for _, p := range m.probations {
		if p.host == t.Host() && p.failure.Work() == t.Work() {
			return p
		}
	}
	return nil
}

// weighFailure begins, continues or ends a probation after a quick failure.
func (m *Monitor) weighFailure(t *failure) {
	h, p := t.Host(), m.probationOf(t.Task)
	if p == nil && (m.failuresOf(t.Work(), h) < blameAfter || len(m.probations) == maxProbations) {
		return
	}
	elsewhere := m.verdictOn(t, h, m.peers(h), relatedWork)
	switch {
	case m.clears(elsewhere, h, t):
		m.endProbation(p)
	case p == nil:
		p = &probation{host: h, failure: t, failedAt: m.Now()}
		m.probations = append(m.probations, p)
		m.shun(p)
	default:
		p.failure = t
		p.failedAt = m.Now()
		if t.Task == p.trial && p.fair && !t.unprepared {
			p.failedTrials++
		}
		if p.failedTrials >= flakyTrials || p.failedTrials >= fairTrials && elsewhere.flaky == 0 {
			m.quarantine(h, t)
		}
	}
}

func (m *Monitor) failuresOf(work fleet.Work, h *host.Host) (n int) {
	for _, t := range m.against(h).streak {
		if t.Work() == work {
			n++
		}
	}
	return n
}

// clears reports whether nothing speaks against a host on which t has failed: the work
// does no better elsewhere, or some of it runs well here.
func (m *Monitor) clears(elsewhere verdict, h *host.Host, t *failure) bool {
	nowhereWell := elsewhere.well == 0 && (elsewhere.failed > 0 || elsewhere.young == 0)
	if nowhereWell || elsewhere.flaky > elsewhere.well {
		return true
	}
	for other := range m.Tasks.Active(h) {
		if relatedWork(t.Task, other) && m.outlasts(other, t) {
			return true
		}
	}
	return false
}

// weighSuccess grants a fair trial to the hosts that failed related work before t began.
func (m *Monitor) weighSuccess(t *task.Task) {
	for _, p := range slices.Clone(m.probations) {
		if slices.Contains(m.against(p.host).streak, m.failures[t]) {
			m.judge(p.host) // A retry has succeeded with the very input that failed there.
		}
		if !p.failure.unprepared && relatedWork(t, p.failure.Task) && t.Last().Since.After(p.failedAt) && slices.Contains(m.probations, p) {
			m.openTrial(p, true)
		}
	}
}

// reviewProbations ends those that are settled, and grants the trials that are due.
func (m *Monitor) reviewProbations() {
	due := slices.Clone(m.probations[:min(len(m.probations), reviewsPerTick)])
	m.probations = append(m.probations[len(due):], due...)
	for _, p := range due {
		h, t := p.host, p.failure
		peers := m.peers(h)
		wellSince := func(peer *task.Task) bool {
			return relatedWork(t.Task, peer) && peer.Last().Since.After(p.failedAt) && m.outlasts(peer, t)
		}
		switch {
		case h.Lost || !m.Tasks.ContextOpen(t.Context()) || m.clears(m.verdictOn(t, h, peers, relatedWork), h, t):
			m.endProbation(p)
		case !t.unprepared && slices.ContainsFunc(peers, wellSince):
			m.openTrial(p, true)
		case !p.open && !m.Now().Before(p.nextTrial):
			p.pauses++
			m.openTrial(p, false)
		}
	}
}

// openTrial lets one task of the context onto the host, unless the last trial is still under way.
func (m *Monitor) openTrial(p *probation, fair bool) {
	if t := p.trial; t != nil && t.Active() && t.Host() == p.host {
		return
	}
	p.trial = nil
	p.fair = fair
	if !p.open {
		p.open = true
		m.updateFilters(p.host)
	}
}

// shun keeps the context off the host until the next trial.
func (m *Monitor) shun(p *probation) {
	p.open = false
	p.nextTrial = m.Now().Add(firstTrialPause << (2 * min(p.pauses, maxPauseSteps)))
	m.updateFilters(p.host)
}

func (m *Monitor) endProbation(p *probation) {
	if i := slices.Index(m.probations, p); i >= 0 {
		m.probations = slices.Delete(m.probations, i, i+1)
		m.updateFilters(p.host)
	}
}

func (m *Monitor) endProbations(h *host.Host) {
	before := len(m.probations)
	m.probations = slices.DeleteFunc(m.probations, func(p *probation) bool { return p.host == h })
	if len(m.probations) < before {
		m.updateFilters(h)
	}
}

// updateFilters tells placement which contexts stay off a host.
func (m *Monitor) updateFilters(h *host.Host) {
	var shunned []fleet.Work
	for _, p := range m.probations {
		if p.host == h && !p.open {
			shunned = append(shunned, p.failure.Work())
		}
	}
	m.Hosts.Shun(h, shunned)
}
