package step

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
)

const (
	// A record is kept to about maxWeight attempts' worth, so that it fits a message.
	// A context that needs more in one pass gets further records.
	maxWeight = 256
	// MaxAlike is how many requests one attempt lists beside its own.
	MaxAlike = 500
)

// Recorder builds the activity records of one pass. The zero value is ready.
type Recorder struct {
	open map[recordKey]*openRecord
	all  []*activity.Record
	// runs has the same tallies in the order of the decisions, whatever their contexts.
	runs []*activity.Record
}

type recordKey struct{ context, queue string }

type openRecord struct {
	*activity.Record
	weight int
}

// run returns the tallies that the next decision in a queue goes to.
func (r *Recorder) run(queue string) *activity.Tallies {
	if n := len(r.runs); n == 0 || r.runs[n-1].Queue != queue {
		r.runs = append(r.runs, &activity.Record{Queue: queue, Tallies: activity.NewTallies()})
	}
	return &r.runs[len(r.runs)-1].Tallies
}

// about returns the record for a task's context, with room for so much more.
func (r *Recorder) about(t *task.Task, weight int) *activity.Record {
	return r.in(recordKey{t.Context(), t.Queue().Path()}, t.Spec().Priority, weight)
}

func (r *Recorder) aboutService(name string, weight int) *activity.Record {
	return r.in(recordKey{context: fleet.ReplicaClaim(name, 0, nil, nil).Context}, 0, weight)
}

func (r *Recorder) in(key recordKey, priority, weight int) *activity.Record {
	record := r.open[key]
	if record == nil || record.weight+weight > maxWeight {
		if r.open == nil {
			r.open = map[recordKey]*openRecord{}
		}
		record = &openRecord{Record: activity.NewRecord(0, key.context, key.queue, priority)}
		r.open[key] = record
		r.all = append(r.all, record.Record)
	}
	record.weight += weight
	record.Priority = max(record.Priority, priority)
	return record.Record
}

// Close finishes the records, as those of the pass with a number.
func (r *Recorder) Close(now time.Time, pass uint64) []*activity.Record {
	for _, record := range r.all {
		record.Pass = pass
		record.Close(now.UTC())
	}
	return r.all
}

func attemptFor(t *task.Task, level activity.Level, state activity.State, code activity.Code, diagnostic string) activity.Attempt {
	return activity.Attempt{
		Level: level, State: state, Code: code, Diagnostic: diagnostic,
		RequestID: t.RequestID(), RequestPriority: new(t.Spec().Priority), TraceID: task.TraceID(t.Trace()),
	}
}

func attemptOn(h *host.Host, t *task.Task, state activity.State, code activity.Code, diagnostic string) activity.Attempt {
	a := attemptFor(t, activity.LevelNode, state, code, diagnostic)
	a.Task = t.ID()
	a.Host = h.ID()
	return a
}

// Allocated records a task's assignment, which may have fulfilled a reservation.
func (r *Recorder) Allocated(t *task.Task, fulfilled bool) {
	why := t.Last().Why
	a := attemptOn(t.Host(), t, activity.Allocated, why.Code, why.String())
	a.Excluded = why.Excluded()
	record := r.about(t, 1)
	record.Add(a)
	entry := activity.Entry{Task: t.ID(), Queue: t.Queue().Path(), Fulfilled: fulfilled}
	record.Allocate(entry, t.Resources())
	r.run(entry.Queue).Allocate(entry, t.Resources())
}

// Reserved records that a task's reservation was made or renewed.
func (r *Recorder) Reserved(t *task.Task, state activity.State) {
	record := r.about(t, 1)
	record.Add(attemptOn(t.Reservation().Host(), t, state, activity.Reservation, "the host takes no other work that could delay it"))
	entry := activity.Entry{Task: t.ID(), Queue: t.Queue().Path()}
	for _, tallies := range []*activity.Tallies{&record.Tallies, r.run(entry.Queue)} {
		if state == activity.ReReserved {
			tallies.Renew()
		} else {
			tallies.Reserve(entry, t.Resources())
		}
	}
}

// Dependent records that a task waits for others. One record serves for an array.
func (r *Recorder) Dependent(t *task.Task, detail string) {
	if t.Index() == 0 {
		r.about(t, 1).Add(attemptFor(t, activity.LevelRequest, activity.Skipped, activity.Dependency, detail))
	}
}

// Preempted records a victim's warning.
func (r *Recorder) Preempted(t *task.Task, detail string) {
	r.about(t, 1).Add(attemptOn(t.Host(), t, activity.Skipped, activity.Preemption, detail))
}

func ofQueue(code activity.Code) bool {
	return code == activity.QueueMax || code == activity.OwnerLimit || code == activity.BeyondLimit || code == activity.QueueOrder
}

// Blocked records why tasks of one class wait: the nearest hosts, then all hosts folded.
func (r *Recorder) Blocked(tasks []*task.Task, d *placement.Diagnosis) {
	tasks = slices.CompactFunc(slices.Clone(tasks), func(a, b *task.Task) bool { return a.RequestID() == b.RequestID() })
	if len(tasks) > 0 && len(d.Reasons) > 0 && ofQueue(d.Reasons[0].Code) {
		// It has a record to itself, which then closes as rejected.
		a := attemptFor(tasks[0], activity.LevelQueue, activity.Rejected, d.Reasons[0].Code, d.Reasons[0].Detail)
		r.about(tasks[0], maxWeight).Add(a)
	}
	for some := range slices.Chunk(tasks, 1+MaxAlike) {
		r.blockedAlike(some[0], some[1:], d)
	}
}

func (r *Recorder) blockedAlike(t *task.Task, alike []*task.Task, d *placement.Diagnosis) {
	record := r.about(t, 8+len(d.Reasons)+len(d.Excluded)+len(alike)/4)
	for _, near := range d.Nearest {
		if len(near.Blockers) == 0 {
			continue
		}
		details := make([]string, len(near.Blockers))
		for i, b := range near.Blockers {
			details[i] = b.Detail
		}
		a := attemptFor(t, activity.LevelNode, activity.Rejected, near.Blockers[0].Code, Bounded(strings.Join(details, "\n")))
		a.Host = near.Host
		record.Add(a)
	}
	a := attemptFor(t, activity.LevelRequest, activity.Skipped, firstCode(d.Reasons), Bounded(d.Summary))
	a.Reasons = d.Reasons
	a.Excluded = d.Excluded
	for _, other := range alike {
		a.Alike = append(a.Alike, other.RequestID())
	}
	record.Add(a)
}

func firstCode(reasons []activity.Reason) activity.Code {
	if len(reasons) == 0 {
		return ""
	}
	return reasons[0].Code
}

func attemptForReplica(p *service.Partition, ref *change.ReplicaRef, code activity.Code, did string) activity.Attempt {
	return activity.Attempt{
		Level: activity.LevelNode, State: activity.Accepted, Code: code, Diagnostic: did + ": " + ref.Reason,
		RequestID: p.Name(), Host: ref.Host, TraceID: task.TraceID(ref.Trace),
	}
}

// Replica records what a change did to a replica, in its service's context.
func (r *Recorder) Replica(p *service.Partition, ref *change.ReplicaRef, code activity.Code, did string) {
	r.aboutService(ref.Service, 1).Add(attemptForReplica(p, ref, code, did))
}

// ReplicaAdded records the placement of a replica.
func (r *Recorder) ReplicaAdded(p *service.Partition, ref *change.ReplicaRef) {
	did := "added as " + ref.Role
	if ref.From != "" {
		did = "moved from " + ref.From
	}
	a := attemptForReplica(p, ref, activity.Rebalanced, did)
	a.State = activity.Allocated
	a.Task = p.Name()
	record := r.aboutService(ref.Service, 1)
	record.Allocate(activity.Entry{Task: p.Name()}, p.Service().Spec().Request(p.Number()))
	record.Add(a)
}

// Shortfalls records why replicas have no place.
func (r *Recorder) Shortfalls(list []activity.Shortfall, trace string) {
	for _, u := range list {
		r.aboutService(u.Service, 8+len(u.Reasons)).Add(activity.Attempt{
			Level: activity.LevelRequest, State: activity.Skipped, Code: firstCode(u.Reasons), Diagnostic: Bounded(u.Summary),
			RequestID: fmt.Sprintf("%s/%d", u.Service, u.Partition), Reasons: u.Reasons, TraceID: task.TraceID(trace),
		})
	}
}
