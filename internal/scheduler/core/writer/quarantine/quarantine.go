// Package quarantine keeps new work off the hosts that fail what runs well elsewhere, or that keep
// dropping out. It owns the evidence: recent outcomes, and each host's run of quick failures.
package quarantine

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// These times are in host timeouts, so that one setting scales them all.
const (
	// A host that is lost host.FlapLosses times within flapWindow must stay in touch for flapPause.
	flapWindow, flapPause = 40, 8
	// A quarantine for failures lasts firstQuarantine, and twice as long after each failed trial, maxStrikes times.
	firstQuarantine, maxStrikes = 4, 6
)

const (
	// blameAfter is how many quick failures in a row must be a host's own fault.
	blameAfter = 5
	// A task that has run for healthyAfter shows that its command can run. A host
	// whose failures such a task may yet prove to be its own waits for twice that.
	healthyAfter = time.Second
	// These bound the evidence: a host's failures, the pool's outcomes, and the active tasks looked at.
	maxStreak   = 16
	maxOutcomes = 256
	maxPeers    = 1024
)

// Rebalancer is told when a host is back in service. It returns the trace that the change belongs to.
type Rebalancer interface {
	HostsChanged(cause, trace string) string
}

// Monitor weighs how hosts do.
type Monitor struct {
	*step.Step
	rebalancer Rebalancer
	evidence   map[*host.Host]*evidence
	// outcomes is a ring, of which recorded have been written.
	outcomes [maxOutcomes]outcome
	recorded int
	// failures has the tasks that have failed quickly, until they are forgotten.
	failures map[*task.Task]*failure
	// probations are in the order in which they are reviewed.
	probations []*probation
}

// evidence is what speaks against one host.
type evidence struct {
	// streak has the quick failures since the last attempt that went well.
	streak []*failure
	// undecided means that the host is suspended only until the evidence is in.
	undecided bool
}

// failure is a task that has failed quickly. A streak or a probation may keep it after the task is forgotten.
type failure struct {
	*task.Task
	// took is the length of the last attempt that did so.
	took time.Duration
	// unprepared means that the host could not give that attempt its inputs or its workdir. That keeps
	// the task's context off the host, but says nothing of other work, and so never leads to quarantine.
	unprepared bool
}

type outcome struct {
	task *task.Task
	host *host.Host
	well bool
}

// New returns a monitor without evidence.
func New(s *step.Step, rebalancer Rebalancer) *Monitor {
	return &Monitor{Step: s, rebalancer: rebalancer, evidence: map[*host.Host]*evidence{}, failures: map[*task.Task]*failure{}}
}

func (m *Monitor) against(h *host.Host) *evidence { return step.GetOrCreate(m.evidence, h) }

// ForgetHost drops what is kept about a host.
func (m *Monitor) ForgetHost(h *host.Host) { delete(m.evidence, h) }

// TaskForgotten drops what is kept about a task.
func (m *Monitor) TaskForgotten(t *task.Task) { delete(m.failures, t) }

func (m *Monitor) suspension(strikes int, span time.Duration, reason string) change.Suspension {
	return change.Suspension{Until: m.Now().Add(span), Reason: reason, Strikes: strikes}
}

// hold suspends a host until the evidence is in, for a span at most.
func (m *Monitor) hold(h *host.Host, span time.Duration, reason string) {
	m.against(h).undecided = true
	m.Decide(&change.HostHeld{HostRef: h.Ref(""), Suspension: m.suspension(h.Strikes(), span, reason)})
}

// readmit ends a host's suspension. With strikes, its next task is a trial.
func (m *Monitor) readmit(h *host.Host, strikes int) {
	if h.Quarantined() && strikes == 0 {
		m.release(h, "", "")
	} else {
		m.Decide(&change.HostHeld{HostRef: h.Ref(""), Suspension: change.Suspension{Strikes: strikes}})
	}
}

func (m *Monitor) release(h *host.Host, client, trace string) {
	trace = m.rebalancer.HostsChanged("host "+h.ID()+" is out of quarantine", trace)
	m.Decide(&change.HostReleased{HostRef: h.Ref(trace), Client: client})
}

// Release puts a host back in service at an operator's word, and forgets all that spoke against it.
func (m *Monitor) Release(h *host.Host, client, trace string) {
	m.endProbations(h)
	*m.against(h) = evidence{}
	if h.Suspended() || h.Strikes() > 0 {
		m.release(h, client, trace)
	}
}

// HostReturned keeps new work off a host that has just come back, if it keeps dropping out.
func (m *Monitor) HostReturned(h *host.Host) {
	if len(h.Losses()) < host.FlapLosses {
		return
	}
	within := m.Now().Sub(h.Losses()[0])
	if within > flapWindow*m.Config.HostTimeout {
		return
	}
	pause := flapPause * m.Config.HostTimeout
	reason := fmt.Sprintf("it was lost %d times in %s, and takes new work once it has stayed in touch for %s",
		host.FlapLosses, api.Duration(within.Round(time.Second)), api.Duration(pause))
	m.Decide(&change.HostQuarantined{HostRef: h.Ref(""), Suspension: m.suspension(h.Strikes(), pause, reason)})
}

// Placed stops at one task on a host that has strikes, or that is on probation with the task's context.
func (m *Monitor) Placed(t *task.Task) {
	if p := m.probationOf(t); p != nil {
		p.trial = t
		m.shun(p)
	}
	if h := t.Host(); h.Strikes() > 0 && !h.Suspended() {
		m.hold(h, m.Config.HostTimeout, "it has failed what runs elsewhere, and is being tried with task "+t.ID())
	}
}

// NoteOutcome weighs the end of an attempt that nobody stopped.
func (m *Monitor) NoteOutcome(t *task.Task, succeeded, unprepared bool) {
	h, took := t.Host(), m.Now().Sub(t.Last().Since)
	e := m.against(h)
	// Only quick failures matter: a host that keeps a task running cannot fail a whole queue's tasks in moments.
	well := succeeded || took >= m.Config.HostTimeout
	m.outcomes[m.recorded%maxOutcomes] = outcome{t, h, well}
	m.recorded++
	if !well {
		f := m.failures[t]
		if f == nil {
			f = &failure{Task: t}
			m.failures[t] = f
		}
		f.took = took
		f.unprepared = unprepared
		e.streak = append(e.streak[max(0, len(e.streak)+1-maxStreak):], f)
		m.judge(h)
		m.weighFailure(f)
		return
	}
	m.endProbations(h)
	m.weighSuccess(t)
	if h.Strikes() > 0 && !h.Suspended() || e.undecided && h.Suspended() {
		m.readmit(h, 0)
	}
	*e = evidence{}
}

// judge quarantines a host if its failures are its own. While that is still to show, the host is held.
func (m *Monitor) judge(h *host.Host) {
	e, needed := m.against(h), blameAfter
	if h.Strikes() > 0 {
		needed = 1
	}
	if h.Suspended() && !e.undecided || !h.Suspended() && len(e.streak) < needed {
		return
	}
	guilty, open := m.blame(h)
	switch {
	case guilty >= needed:
		m.quarantine(h, e.streak[len(e.streak)-1])
	case guilty+open < needed:
		// A trial that is still running has shown nothing yet.
		if h.Suspended() && (h.Strikes() == 0 || m.Tasks.ActiveCount(h) == 0) {
			m.readmit(h, h.Strikes())
			e.undecided = false
		}
	case !e.undecided && !h.Suspended():
		m.hold(h, 2*healthyAfter, "its last tasks failed at once, and it waits to see how theirs do on other hosts")
	}
}

// quarantine suspends a host for its failures, of which that of t is the latest.
func (m *Monitor) quarantine(h *host.Host, t *failure) {
	span := firstQuarantine * m.Config.HostTimeout << min(h.Strikes(), maxStrikes)
	reason := fmt.Sprintf("it fails tasks that run well on other hosts, such as %s, and is tried again after %s", t.ID(), api.Duration(span))
	m.Decide(&change.HostQuarantined{HostRef: h.Ref(""), Suspension: m.suspension(h.Strikes()+1, span, reason)})
	*m.against(h) = evidence{}
	m.endProbations(h)
}

// Tick looks at the hosts that are suspended or on probation.
func (m *Monitor) Tick() {
	m.reviewProbations()
	for _, h := range m.Hosts.Suspended() {
		e := m.against(h)
		if e.undecided && len(e.streak) > 0 {
			m.judge(h)
		}
		if !h.Suspended() || h.Lost || m.Now().Before(h.SuspendedUntil()) {
			continue
		}
		strikes := h.Strikes()
		if e.undecided && len(e.streak) == 0 && m.Tasks.ActiveCount(h) > 0 {
			strikes = 0 // Its trial is still running, and so has passed.
		}
		m.readmit(h, strikes)
		*e = evidence{}
	}
}
