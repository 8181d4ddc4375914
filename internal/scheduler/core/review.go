package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/activity"
)

// reviewEvery is the least time between two looks at why one line waits.
const reviewEvery = time.Second

// explainer finds out why lines wait. That takes a look at every host, so it
// happens after commits and in slices of bounded size.
type explainer struct {
	// fleetVersion rises with every change to a host.
	fleetVersion uint64
	// unexplained has the lines with tasks that no record names yet. round has the
	// lines that have been explained, the least recently reviewed first.
	unexplained, round []*line
}

// review is a line's part in that.
type review struct {
	diagnosis *placement.Diagnosis
	version   uint64
	// reviewed is the time of its last turn in the round, and diagnosed that of its diagnosis.
	reviewed, diagnosed time.Time
	// unrecorded lists the tasks that no record names yet.
	unrecorded []*task
}

func (s *State) askForReview(t *task) {
	l := t.line
	if len(l.unrecorded) == 0 {
		s.unexplained = append(s.unexplained, l)
	}
	l.unrecorded = append(l.unrecorded, t)
}

// Resume has a new writer call the roll, explain the waits and go on with the services that it has inherited.
func (s *State) Resume(found Streams) {
	s.tookOver = s.now
	s.beginMuster(found)
	// A snapshot and a replay leave these in different orders.
	slices.SortFunc(s.opened, func(a, b *host) int { return cmp.Compare(b.ID(), a.ID()) })
	s.hostsChanged("a worker took over", "")
	for _, r := range s.replicas {
		s.unsettle(r.partition)
	}
	s.reviewAll()
}

func (s *State) reviewAll() {
	for t := range s.allTasks() {
		if t.line != nil && t == t.line.first() {
			s.askForReview(t)
		}
	}
}

// Review returns records for tasks that have begun to wait, and for those whose
// reasons have changed. It stops once it has looked at about budget hosts. Call
// it between steps.
func (s *State) Review(now time.Time, budget int) []*activity.Record {
	if s.mustering {
		return nil
	}
	r := reviewer{State: s, now: now, budget: budget}
	for ; r.budget > 0 && len(s.unexplained) > 0; s.unexplained = s.unexplained[1:] {
		r.look(s.unexplained[0])
	}
	for _, f := range r.followers {
		r.records.blocked(f.tasks, f.diagnosis)
	}
	for range len(s.round) {
		l := s.round[0]
		if r.budget <= 0 || len(l.tasks) > 0 && now.Sub(l.reviewed) < reviewEvery {
			break
		}
		if s.round = s.round[1:]; len(l.tasks) > 0 {
			r.look(l)
			l.reviewed, s.round = now, append(s.round, l)
		}
	}
	return r.records.close(now, s.stamp.Ledger)
}

// maxReviewed is how many lines of a context ReviewContext explains.
const maxReviewed = 16

// ReviewContext returns records of why a context's most urgent tasks wait now.
func (s *State) ReviewContext(now time.Time, context string) []*activity.Record {
	if !s.ContextOpen(context) {
		return nil
	}
	var lines []*line
	for key, l := range s.lines {
		if key.context == context {
			lines = append(lines, l)
		}
	}
	slices.SortFunc(lines, (*line).compare)
	var records recorder
	for _, l := range lines[:min(len(lines), maxReviewed)] {
		records.blocked(l.tasks[:min(len(l.tasks), maxAlike)], new(s.explain(l.first(), nil)))
	}
	return records.close(now, s.stamp.Ledger)
}

// reviewer is one call of Review.
type reviewer struct {
	*State
	now     time.Time
	budget  int
	records recorder
	// diagnoses is shared by lines that differ only in priority, or in contexts
	// that neither hold nor shun a host. holders has the names of the others.
	diagnoses map[lineKey]*placement.Diagnosis
	holders   map[string]bool
	followers []*followers
}

// followers is the gangs of one context that have begun to wait behind the first of their class. They share a record.
type followers struct {
	class     *gangClass
	context   string
	diagnosis *placement.Diagnosis
	tasks     []*task
}

// follow adds a line's tasks to such a record, and reports false if it is not such a gang.
func (r *reviewer) follow(l *line, tasks []*task) bool {
	if l.gang == nil || !l.blocked() {
		return false
	}
	class := l.gang.class
	first := class.gangs[0].line
	if first == l || !first.blocked() {
		return false
	}
	// Gangs arrive in runs, so only the latest record is worth a look.
	if n := len(r.followers); n == 0 || r.followers[n-1].class != class || r.followers[n-1].context != l.key.context {
		d := r.diagnose(first)
		d.Summary = "it asks the same as an earlier gang: " + d.Summary
		r.followers = append(r.followers, &followers{class: class, context: l.key.context, diagnosis: d})
	}
	f := r.followers[len(r.followers)-1]
	f.tasks = append(f.tasks, tasks...)
	l.diagnosis, l.version, l.diagnosed = f.diagnosis, r.fleetVersion, r.now
	return true
}

// recordCost is what naming a task in a record takes from the budget, and lookCost
// what any look at a line does.
const recordCost, lookCost = 2, 20

// memberCost is what diagnosing a gang takes for each member.
const memberCost = 20

func (r *reviewer) look(l *line) {
	r.budget -= lookCost
	tasks := slices.DeleteFunc(l.unrecorded, func(t *task) bool { return t.line != l })
	if l.unrecorded = nil; len(l.tasks) == 0 {
		return
	}
	before := l.diagnosis
	if before == nil {
		l.reviewed, r.round = r.now, append(r.round, l)
		if r.follow(l, tasks) {
			return
		}
	}
	if before == nil || l.version != r.fleetVersion && r.due(l) {
		l.diagnosis, l.version, l.diagnosed = r.diagnose(l), r.fleetVersion, r.now
	}
	if before != nil && before != l.diagnosis && before.Causes() != l.diagnosis.Causes() {
		tasks = slices.SortedFunc(slices.Values(l.tasks), func(a, b *task) int { return cmp.Compare(a.serial, b.serial) })
	}
	r.budget -= recordCost * len(tasks)
	r.records.blocked(tasks, l.diagnosis)
}

// gangsPerReview is about how many parked gangs are diagnosed anew in each reviewEvery.
const gangsPerReview = 32

func (r *reviewer) due(l *line) bool {
	return l.gang == nil || r.now.Sub(l.diagnosed) >= reviewEvery*time.Duration(r.gangs.count/gangsPerReview)
}

func (r *reviewer) diagnose(l *line) *placement.Diagnosis {
	if r.diagnoses == nil {
		r.diagnoses, r.holders = map[lineKey]*placement.Diagnosis{}, map[string]bool{}
		for _, h := range r.index.Hosts() {
			if context := h.Hold().Context; context != "" {
				r.holders[context] = true
			}
			for _, work := range h.Shunned {
				r.holders[work.Context] = true
			}
		}
	}
	if l.gang != nil || l.reserved > 0 {
		r.budget -= len(r.hosts) + memberCost*len(l.party())
		return new(r.explain(l.first(), nil))
	}
	key := lineKey{shape: l.key.shape}
	if r.holders[l.key.context] {
		key.context, key.owner = l.key.context, l.key.owner
	}
	if r.diagnoses[key] == nil {
		r.diagnoses[key] = new(r.index.Diagnose(r.demand(l.first())))
		r.budget -= len(r.hosts)
	}
	return new(r.explain(l.first(), r.diagnoses[key]))
}
