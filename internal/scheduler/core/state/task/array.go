package task

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// Array is one request for many tasks. Its id stands for them all.
//
// A member costs memory only once it is created: when it nears the front of its class, or when
// a change names it. Until then it is represented by the array's remainder.
type Array struct {
	id        string
	remainder *Task
	// members has the created ones by index. Forgotten ones are removed, except from a gang.
	members []*Task
	// Every index below next has been created, and so have those in early.
	next  int32
	early map[int32]struct{}
	// untried counts the created members that wait for their first attempt.
	untried int
	// announced is the index below which a cancelled remainder has had its events.
	announced          int32
	remainderForgotten bool
	tally
	failure *Task
	// started is the first start of a member, and ended the latest end.
	started, ended time.Time
}

// ArrayWindow is the length up to which arrays fill a class. Each has one member there in any case.
const ArrayWindow = 256

// ID is the array's id.
func (a *Array) ID() string { return a.id }

// Size counts the members, created or not.
func (a *Array) Size() int { return a.remainder.spec.Count }

func (a *Array) size() int32 { return int32(a.Size()) }

// Remainder stands for the members that have not been created. It has the array's id and its first member's serial. It is
// pending, or cancelled with all that it stands for. It is never in a class, and it alone waits for the tasks in After.
func (a *Array) Remainder() *Task { return a.remainder }

// Members returns the created members by index.
func (a *Array) Members() []*Task { return a.members }

// Uncreated counts the members that the remainder stands for.
func (a *Array) Uncreated() int { return int(a.size()-a.next) - len(a.early) }

// Failure is the first member that ended without success, or nil.
func (a *Array) Failure() *Task { return a.failure }

// FirstPending returns the first member that is pending, created or not, or nil.
func (a *Array) FirstPending() *Task {
	if i := slices.IndexFunc(a.members, (*Task).Pending); i >= 0 {
		return a.members[i]
	}
	if a.remainder.Pending() && a.Uncreated() > 0 {
		return a.member(a.next)
	}
	return nil
}

// LastMember returns the member with the highest index that is not forgotten, created or not.
func (a *Array) LastMember() *Task { return a.seek(a.size()-1, -1, true) }

// State is that of the array as a whole.
func (a *Array) State() api.TaskState {
	switch {
	case a.Open() > 0:
		return a.progress()
	case a.failure != nil:
		return a.failure.state
	}
	return api.Succeeded
}

func (a *Array) created(index int32) bool {
	_, early := a.early[index]
	return index < a.next || early
}

// IsRemainder reports whether the task stands for the uncreated members of an array.
func (t *Task) IsRemainder() bool { return t.array != nil && t.array.remainder == t }

// represents returns how many tasks t stands for in a tally.
func (t *Task) represents() int {
	if t.IsRemainder() {
		return t.array.Uncreated()
	}
	return 1
}

// entry returns what stands for a task in arrivals: its array's remainder, or itself.
func (t *Task) entry() *Task {
	if t.array != nil {
		return t.array.remainder
	}
	return t
}

// member returns a new task for an index, as the remainder describes it. The table does not know it.
func (a *Array) member(index int32) *Task {
	t := *a.remainder
	t.id = api.MemberID(a.id, int(index))
	t.index = index
	t.serial += uint64(index)
	t.blockers = 0
	return &t
}

// SplitMemberID undoes api.MemberID.
func SplitMemberID(id string) (array string, index int32, ok bool) {
	dot := strings.LastIndexByte(id, '.')
	if dot < 0 {
		return "", 0, false
	}
	n, err := strconv.ParseInt(id[dot+1:], 10, 32)
	return id[:dot], int32(n), err == nil && n >= 0 && strconv.FormatInt(n, 10) == id[dot+1:]
}

// uncreated finds the array and index of a member that has not been created.
func (x *Table) uncreated(id string) (*Array, int32) {
	name, index, ok := SplitMemberID(id)
	if !ok {
		return nil, 0
	}
	if a := x.arrays[name]; a != nil && index < a.size() && !a.created(index) && !a.remainderForgotten {
		return a, index
	}
	return nil, 0
}

// getOrCreate is Get that first creates the pending member which an id names. A gang is created whole.
func (s *Store) getOrCreate(id string) *Task {
	if t := s.byID[id]; t != nil {
		return t
	}
	switch a, index := s.uncreated(id); {
	case a == nil || !a.remainder.Pending():
	case a.remainder.gang != nil:
		s.createGang(a.remainder.gang)
	default:
		s.create(a, index)
	}
	return s.byID[id]
}

func (s *Store) create(a *Array, index int32) *Task {
	t := a.member(index)
	at, _ := a.search(index)
	a.members = slices.Insert(a.members, at, t)
	if index == a.next {
		a.next++
		for a.created(a.next) {
			delete(a.early, a.next)
			a.next++
		}
	} else {
		a.early[index] = struct{}{}
	}
	a.untried++
	s.byID[t.id] = t
	s.hosts.Index().Observe(t.spec)
	if a.remainder.blockers == 0 {
		s.enqueue(t, a.remainder.pendingSince)
	}
	s.observer.TaskWaiting(t)
	return t
}

func (a *Array) search(index int32) (int, bool) {
	return slices.BinarySearchFunc(a.members, index, func(t *Task, index int32) int { return cmp.Compare(t.index, index) })
}

// fill creates members until one waits and their class, which may be given, is long enough.
func (s *Store) fill(a *Array, c *Class) {
	if a.remainder.gang != nil || !a.remainder.Pending() {
		return
	}
	for a.next < a.size() && (a.untried == 0 || c != nil && c.Len() < ArrayWindow) {
		c = s.create(a, a.next).class
	}
}

// unblockArray has an array that waits for no other task any more wait for hosts.
func (s *Store) unblockArray(a *Array) {
	a.remainder.pendingSince = s.at.Now
	var c *Class
	for _, t := range a.members {
		if s.enqueueIfIdle(t) {
			c = t.class
		}
	}
	s.fill(a, c)
	if g := a.remainder.gang; g != nil && len(g.uncreated) > 0 && len(a.remainder.spec.After) > 0 {
		s.observer.GangUncreated(g)
	}
}

// seek returns the first member from an index on, going up or down by stride, or nil.
// It includes those that are not created only if asked to.
func (a *Array) seek(index, stride int32, withUncreated bool) *Task {
	at, found := a.search(index)
	if stride < 0 && !found {
		at--
	}
	var nearest *Task
	for ; nearest == nil && at >= 0 && at < len(a.members); at += int(stride) {
		if !a.members[at].forgotten {
			nearest = a.members[at]
		}
	}
	if stride > 0 {
		index = max(index, a.next)
	}
	for withUncreated && a.next <= index && index < a.size() {
		if nearest != nil && (nearest.index-index)*stride <= 0 {
			break
		}
		if !a.created(index) {
			return a.member(index)
		}
		index += stride
	}
	return nearest
}

// noteTimes widens an array's times to those of a member that has ended, as its host measured them.
func (a *Array) noteTimes(t *Task) {
	started, ended := measured(t.started, t.ended, t.runTime)
	if !started.IsZero() && (a.started.IsZero() || started.Before(a.started)) {
		a.started = started
	}
	if ended.After(a.ended) {
		a.ended = ended
	}
}

func (s *Store) cancelRemainder(a *Array, reason string) bool {
	if a == nil || !a.remainder.Pending() {
		return false
	}
	if g := a.remainder.gang; g != nil {
		if len(g.members) > 0 {
			return false
		}
		s.setUncreated(g, without(g.uncreated, a))
	}
	s.unannounced = append(s.unannounced, a)
	s.announceUpTo(a, 0)
	s.setFinal(a.remainder, api.Cancelled, reason)
	return true
}

// announceUpTo moves the cursor of a cancelled remainder to the first uncreated member from an index on.
func (s *Store) announceUpTo(a *Array, index int32) {
	a.announced = max(index, a.next)
	for a.announced < a.size() && a.created(a.announced) {
		a.announced++
	}
	if a.announced == a.size() {
		s.unannounced = without(s.unannounced, a)
	}
}

// Unannounced returns the arrays whose cancelled remainders still lack events, oldest first.
func (x *Table) Unannounced() []*Array { return x.unannounced }

// NextUnannounced returns the next run of such an array's members, of at most limit.
func (a *Array) NextUnannounced(limit int) (index, count int) {
	for i := a.announced; i < a.size() && !a.created(i) && count < limit; i++ {
		count++
	}
	return int(a.announced), count
}

// Announced reports whether an ended task or remainder has had its final events.
func (t *Task) Announced() bool { return !t.IsRemainder() || t.array.announced == t.array.size() }
