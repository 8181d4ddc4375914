package sim

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/api"
)

// This file checks the promises about attempts: how long one on a lost host is waited for,
// which results count, the pause before a retry, and what a cancellation rules out.
// Times are those of the commits, since the promises assume that workers' clocks agree.

// history is what the observer gathers from the ledger. It begins afresh after a rollback.
type history struct {
	cursor protocol.Cursor
	hosts  map[string]*hostRecord
	// latest has each task's latest attempt, and byKey every attempt.
	latest, byKey map[string]*attemptRecord
	// paused has the failed attempts whose retries must still wait.
	paused []*attemptRecord
	// accepted maps the pool's ids to their jobs, and cancelled has the ids whose cancellation is complete.
	accepted  map[string]*job
	cancelled map[string]bool
	// cancelling has the ids of each request that is still being carried out.
	cancelling map[uint64][]string
}

type hostRecord struct {
	instance       string
	lost, draining bool
	// lostAt is the time of its loss, and brakeEnds the end of the brake, if that was on.
	lostAt, brakeEnds time.Time
}

type attemptRecord struct {
	job  *job
	task string
	host *hostRecord
	// active means that the pool has it as running, and counts that its success would still be the task's.
	active, counts bool
	// stopping means that the pool has asked for its end, and reported that its host has told of one.
	stopping, reported bool
	started            time.Time
	// failures counts the task's attempts that have failed by themselves, and notBefore is when the next may begin.
	failures  int
	notBefore time.Time
}

func newHistory() history {
	return history{
		hosts: map[string]*hostRecord{}, latest: map[string]*attemptRecord{}, byKey: map[string]*attemptRecord{},
		accepted: map[string]*job{}, cancelled: map[string]bool{}, cancelling: map[uint64][]string{},
	}
}

// request returns the id under which a task was accepted.
func request(task string) string {
	id, _, _ := strings.Cut(task, ".")
	return id
}

// followCommit takes a commit that the observer's pool has just replayed.
func (w *world) followCommit(commit *core.Commit) {
	// A rollback of the inbox can leave it shorter than the ledger says.
	decided := w.store.control[:min(int(commit.Cursor.Control), len(w.store.control))]
	decided = decided[min(int(w.cursor.Control), len(decided)):]
	w.cursor = commit.Cursor
	successes := w.readInbox(decided)
	// A pause or a brake that one worker has seen end stays over, whatever the next one's clock says.
	for _, h := range w.hosts {
		if !commit.Time.Before(h.brakeEnds) {
			h.brakeEnds = time.Time{}
		}
	}
	w.paused = slices.DeleteFunc(w.paused, func(a *attemptRecord) bool { return !commit.Time.Before(a.notBefore) })
	replaced := map[*hostRecord]bool{}
	for i := range commit.Changes {
		if c := &commit.Changes[i]; c.Agent != nil && c.Agent.Spec != nil && w.hosts[c.Host] != nil {
			replaced[w.hosts[c.Host]] = replaced[w.hosts[c.Host]] || w.hosts[c.Host].instance != c.Agent.Instance
		}
	}
	for i := range commit.Changes {
		if c := &commit.Changes[i]; c.Task != "" {
			w.followTask(c, commit.Time, replaced)
		} else if c.Host != "" {
			w.followHost(c, commit.Time)
		}
	}
	for _, a := range successes {
		// The same commit may have ended the wait, or begun the next attempt, before it read the result.
		if a.counts {
			w.failf("the success of %s reached the pool in time, and was discarded", a.task)
		}
	}
	for seq, ids := range w.cancelling {
		if !w.pool.Deciding(protocol.Cursor{Control: seq}) {
			for _, id := range ids {
				w.cancelled[id] = true
			}
			delete(w.cancelling, seq)
		} else {
			w.seen["cancellation in slices"]++
		}
	}
}

// readInbox notes what some messages of the control stream say, and returns the attempts that they report as successes.
func (w *world) readInbox(messages []core.Control) (successes []*attemptRecord) {
	if w.rolledBack {
		return nil
	}
	for _, m := range messages {
		for _, report := range m.Reports {
			a := w.byKey[report.Key]
			if a == nil || report.Outcome == "" {
				continue
			}
			a.reported = true
			if report.Outcome == protocol.Exited && *report.ExitCode == 0 && a.counts {
				successes = append(successes, a)
				if a.host.lost {
					w.seen["success from a lost host"]++
				}
			}
		}
		for _, id := range m.Request.Cancel {
			if w.accepted[id] != nil {
				w.cancelling[m.Seq] = append(w.cancelling[m.Seq], id)
			}
		}
		if context := m.Request.CancelContext; context != "" {
			for id, j := range w.accepted {
				if j.Context == context {
					w.cancelling[m.Seq] = append(w.cancelling[m.Seq], id)
				}
			}
		}
	}
	return successes
}

func (w *world) followHost(c *change.Record, now time.Time) {
	if w.hosts[c.Host] == nil {
		w.hosts[c.Host] = &hostRecord{lost: true}
	}
	h := w.hosts[c.Host]
	if c.Agent != nil && c.Agent.Spec != nil && c.Agent.Instance != h.instance {
		h.instance = c.Agent.Instance
		w.forfeit(h)
	}
	switch api.EventKind(c.Kind) { //nolint:exhaustive // The rest says nothing about waits.
	case api.EventHostLost:
		h.lost, h.lostAt, h.brakeEnds = true, now, *cmp.Or(c.Deadline, &now)
	case api.EventHostUp:
		h.lost = false
	case api.EventHostDraining:
		h.draining = true
		w.forfeit(h)
	case api.EventHostUndrained:
		h.draining = false
	}
}

// forfeit ends the claim of the attempts that were given up on a host.
func (w *world) forfeit(h *hostRecord) {
	for _, a := range w.latest {
		if a.host == h && !a.active {
			a.counts = false
		}
	}
}

func (w *world) followTask(c *change.Record, now time.Time, replaced map[*hostRecord]bool) {
	a := w.latest[c.Task]
	switch kind := api.EventKind(c.Kind); {
	case kind == "accepted" && len(c.Spec.Command) > 0:
		w.accepted[c.Task] = w.jobs[c.Spec.Command[0]]
	case kind == api.EventAssigned:
		w.followAssignment(c, now)
	case a == nil:
	case kind == api.EventStarted:
		a.started = now
	case kind == "stopping":
		a.stopping = true
	case kind == api.EventExited:
		a.active, a.counts = false, false
	case kind == api.EventReclaimed:
		a.active = true
	case kind == api.EventRetrying || api.TaskState(kind).Final():
		givenUp := a.active && a.host.lost && !a.reported
		if givenUp && !a.stopping && !a.host.draining && !replaced[a.host] {
			w.checkWait(a, now)
		}
		// The rest of a gang is stopped when one of its attempts is given up.
		a.counts = kind == api.EventRetrying && givenUp && !a.stopping && !a.host.draining && a.job.Gang == ""
		a.active = false
		if kind == api.EventRetrying && c.ExitCode != nil && *c.ExitCode == 1 && !a.stopping {
			delay := time.Duration(*cmp.Or(a.job.RetryDelay, new(api.Duration(time.Second))))
			a.notBefore = now.Add(delay << a.failures)
			a.failures++
			if delay > 0 {
				w.paused = append(w.paused, a)
			}
		}
	}
}

func (w *world) followAssignment(c *change.Record, now time.Time) {
	j := w.accepted[request(c.Task)]
	before := cmp.Or(w.latest[c.Task], new(attemptRecord))
	before.counts = false
	if j == nil || w.rolledBack {
		return
	}
	if slices.Contains(w.paused, before) && now.Before(before.notBefore) {
		w.failf("%s is retried %s before its pause ends", c.Task, before.notBefore.Sub(now))
	}
	if w.cancelled[request(c.Task)] {
		w.failf("%s is assigned after its cancellation", c.Task)
	}
	a := &attemptRecord{job: j, task: c.Task, host: w.hosts[c.Host], active: true, counts: true, failures: before.failures}
	where, _ := w.pool.Attempt(c.Task, c.Attempt)
	w.latest[c.Task], w.byKey[where.Key] = a, a
}

// checkWait demands that an attempt which is given up for its host's silence has had its time.
func (w *world) checkWait(a *attemptRecord, now time.Time) {
	if w.rolledBack {
		return
	}
	wait := config.HostTimeout
	switch {
	case a.job.LostAfter != nil:
		wait = time.Duration(*a.job.LostAfter)
	case a.job.Retries == 0:
		wait = 30 * time.Minute
	case !a.started.IsZero():
		wait = max(wait, min(a.host.lostAt.Sub(a.started), 10*time.Minute))
	}
	w.seen["wait ended"]++
	if now.Before(a.host.lostAt.Add(wait)) || now.Before(a.host.brakeEnds) {
		w.failf("%s is given up after %s, before its wait of %s or the brake has ended", a.task, now.Sub(a.host.lostAt), wait)
	}
}

// checkDropped demands that an agent ends or forgets an attempt only when the pool has no more use for it.
func (w *world) checkDropped(key string) {
	if a := w.byKey[key]; a != nil && a.counts && !a.stopping && !w.rolledBack {
		w.failf("the host has discarded an attempt of %s that still counts", a.task)
	}
}
