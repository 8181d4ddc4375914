package core

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// array is one request for many tasks. Its id stands for them all.
//
// A member costs memory only once it is created: when it nears the front of its line, or when
// a change names it. Until then it is represented by rest.
type array struct {
	id string
	// rest has the array's id and its first member's serial. It is pending, or cancelled with
	// all the members that it represents. It is never in a line, and it alone waits for the tasks in After.
	rest *task
	// members has the created ones by index. Forgotten ones are removed, except from a gang.
	members []*task
	// Every index below next has been created, and so have those in early.
	next  int32
	early map[int32]struct{}
	// fresh counts the created members that wait for their first attempt.
	fresh int
	// announced is the index below which a cancelled rest has had its events.
	announced     int32
	restForgotten bool
	tally
	// failure is the first task that ended without success.
	failure *task
	// started is the first start of a member, and ended the latest end.
	started, ended time.Time

	// reviewed is the writer's note that an activity record says why the array waits.
	reviewed bool
}

// arrayWindow is the length up to which arrays fill a line. Each has one member there in any case.
const arrayWindow = 256

func (a *array) size() int32 { return int32(a.rest.spec.Count) }

func (a *array) created(index int32) bool {
	_, early := a.early[index]
	return index < a.next || early
}

func (a *array) uncreated() int { return int(a.size()-a.next) - len(a.early) }

func (t *task) isRest() bool { return t.array != nil && t.array.rest == t }

// represents returns how many tasks t stands for in a tally.
func (t *task) represents() int {
	if t.isRest() {
		return t.array.uncreated()
	}
	return 1
}

// entry returns what stands for a task in arrivals: its array's rest, or itself.
func (t *task) entry() *task {
	if t.array != nil {
		return t.array.rest
	}
	return t
}

// request returns the id of the entry that a task came from.
func (t *task) request() string {
	if t.array != nil {
		return t.array.id
	}
	return t.id
}

// member returns a new task for an index, as rest describes it. The state does not know it.
func (a *array) member(index int32) *task {
	t := *a.rest
	t.id, t.index, t.serial = api.MemberID(a.id, int(index)), index, a.rest.serial+uint64(index)
	t.blockers = 0
	return &t
}

// splitMemberID undoes api.MemberID.
func splitMemberID(id string) (array string, index int32, ok bool) {
	dot := strings.LastIndexByte(id, '.')
	if dot < 0 {
		return "", 0, false
	}
	n, err := strconv.ParseInt(id[dot+1:], 10, 32)
	return id[:dot], int32(n), err == nil && n >= 0 && strconv.FormatInt(n, 10) == id[dot+1:]
}

// uncreated finds the array and index of a member that has not been created.
func (s *State) uncreated(id string) (*array, int32) {
	name, index, ok := splitMemberID(id)
	if a := s.arrays[name]; ok && a != nil && index < a.size() && !a.created(index) && !a.restForgotten {
		return a, index
	}
	return nil, 0
}

// find returns a task for reading. For a member that has not been created, it is a copy.
func (s *State) find(id string) *task {
	if t := s.tasks[id]; t != nil {
		return t
	}
	if a, index := s.uncreated(id); a != nil {
		return a.member(index)
	}
	return nil
}

// named is find for an id that may also be an array's, which gives its rest.
func (s *State) named(id string) *task {
	if a := s.arrays[id]; a != nil {
		return a.rest
	}
	return s.find(id)
}

// realize returns a task for the writer to decide about, and has it created if it is a pending member.
func (s *State) realize(id string) *task {
	if t := s.find(id); t != nil && s.tasks[id] == nil && t.state == api.Pending {
		s.decide(Change{Kind: created, Task: id})
	}
	return s.find(id)
}

// createNamed creates the pending member that an id names, if it is one. A gang is created whole.
func (s *State) createNamed(id string) {
	switch a, index := s.uncreated(id); {
	case a == nil || a.rest.state != api.Pending || s.tasks[id] != nil:
	case a.rest.gang != nil:
		s.createGang(a.rest.gang)
	default:
		s.create(a, index)
	}
}

func (s *State) create(a *array, index int32) *task {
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
	a.fresh++
	s.tasks[t.id] = t
	s.index.Observe(t.spec)
	if a.rest.blockers == 0 {
		s.enqueue(t)
		t.pendingSince = a.rest.pendingSince
	}
	s.noteFresh(t)
	return t
}

func (a *array) search(index int32) (int, bool) {
	return slices.BinarySearchFunc(a.members, index, func(t *task, index int32) int { return cmp.Compare(t.index, index) })
}

// fill creates members until one waits and their line, which may be given, is long enough.
func (s *State) fill(a *array, l *line) {
	if a.rest.gang != nil || a.rest.state != api.Pending {
		return
	}
	for a.next < a.size() && (a.fresh == 0 || l != nil && len(l.tasks) < arrayWindow) {
		l = s.create(a, a.next).line
	}
}

// admitArray puts in line an array that waits for no other task any more.
func (s *State) admitArray(a *array) {
	a.rest.pendingSince = s.now
	var l *line
	for _, t := range a.members {
		if t.state == api.Pending && t.line == nil && !t.delayed() {
			s.enqueue(t)
			s.noteFresh(t)
			l = t.line
		}
	}
	s.fill(a, l)
	if g := a.rest.gang; len(s.partial[g]) > 0 && len(a.rest.spec.After) > 0 {
		s.partialOrder = append(s.partialOrder, g)
	}
}

// createGang creates the members of a gang's arrays.
func (s *State) createGang(g *gang) {
	arrays := s.partial[g]
	s.dropPartial(g)
	for _, a := range arrays {
		for a.next < a.size() {
			g.members = append(g.members, s.create(a, a.next))
		}
	}
	slices.SortFunc(g.members, bySerial)
}

func (s *State) dropPartial(g *gang) {
	delete(s.partial, g)
	if len(s.partial) == 0 {
		s.partialOrder = nil
	}
}

func bySerial(a, b *task) int { return cmp.Compare(a.serial, b.serial) }

// completeGang has a gang's members created, if some are still to be.
func (s *State) completeGang(g *gang) {
	if arrays := s.partial[g]; len(arrays) > 0 {
		s.realize(api.MemberID(arrays[0].id, 0))
	}
}

// seek returns the first member from an index on, going up or down by step, or nil.
// It includes those that are not created only if asked to.
func (a *array) seek(index, step int32, withRest bool) *task {
	at, found := a.search(index)
	if step < 0 && !found {
		at--
	}
	for within(at, len(a.members)) && a.members[at].forgotten {
		at += int(step)
	}
	var nearest *task
	if within(at, len(a.members)) {
		nearest = a.members[at]
	}
	if step > 0 {
		index = max(index, a.next)
	}
	for withRest && a.next <= index && index < a.size() {
		if nearest != nil && (nearest.index-index)*step <= 0 {
			break
		}
		if !a.created(index) {
			return a.member(index)
		}
		index += step
	}
	return nearest
}

func (a *array) state() api.TaskState {
	switch {
	case a.open() > 0:
		return a.progress()
	case a.failure != nil:
		return a.failure.state
	}
	return api.Succeeded
}

func (a *array) status() api.TaskStatus {
	status := a.rest.status()
	status.State, status.Array, status.Counts = a.state(), "", a.all().byState()
	status.Started, status.Ended, status.Reason = optional(a.started), nil, ""
	if a.open() == 0 {
		status.Ended = optional(a.ended)
	}
	if t := a.failure; t != nil {
		status.ExitCode, status.Reason = t.exitCode, t.id+": "+t.reason
	}
	return status
}
