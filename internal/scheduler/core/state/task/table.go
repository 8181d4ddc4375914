package task

import (
	"cmp"
	"container/list"
	"iter"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/pkg/api"
)

// Observer hears of changes to tasks. It must not change the state.
type Observer interface {
	// ClassAdded follows the arrival of a class's first task, and ClassRemoved the departure of its last.
	ClassAdded(*Class)
	ClassRemoved(*Class)
	// ClassChanged means that a class has a new first task, or that its gang has changed.
	ClassChanged(*Class)
	// TaskLeavingClass is called while the task is still in it.
	TaskLeavingClass(*Task)
	// TaskWaiting means that a task is new, or no longer waits for others.
	TaskWaiting(*Task)
	TaskForgotten(*Task)
	// GangUncreated means that a gang's arrays have members to create, and may have become ready for that.
	GangUncreated(*Gang)
}

type unobserved struct{}

func (unobserved) ClassAdded(*Class)      {}
func (unobserved) ClassRemoved(*Class)    {}
func (unobserved) ClassChanged(*Class)    {}
func (unobserved) TaskLeavingClass(*Task) {}
func (unobserved) TaskWaiting(*Task)      {}
func (unobserved) TaskForgotten(*Task)    {}
func (unobserved) GangUncreated(*Gang)    {}

// Table is a pool's tasks, for reading. The lists that it returns are valid until the next change.
type Table struct {
	at    *change.Position
	hosts *host.Table

	byID   map[string]*Task
	arrays map[string]*Array
	// arrivals lists single tasks and the remainders of arrays, by serial. It may still hold forgotten ones.
	arrivals []*Task
	serial   uint64
	// An ended task is in one of these lists, oldest first.
	ended, endedWithOutputs []*Task
	// withFiles has the entries of arrivals that name inputs or outputs, and are not forgotten.
	withFiles map[*Task]struct{}
	// memberLike counts the ids in arrivals that look like those of an array's members, by what comes before the dot.
	memberLike        map[string]int
	interned          internTable
	accounts          map[string]Account
	open, withOutputs int

	contexts map[string]*Context
	// emptied lists the contexts that are kept without a task, oldest first.
	emptied list.List

	dependents map[string][]*Task
	delayed    delayHeap
	classes    map[ClassKey]*Class
	// avoiding has the tasks that wait for a host that they have not failed on.
	avoiding map[*Task]struct{}

	onHosts      map[*host.Host]*onHost
	reservations []*Reservation
	warned       []*Task

	// These are the work that is done in slices.
	cancellations  []change.Cancellation
	unannounced    []*Array
	uncreatedGangs int
}

// Store is a Table with the methods that change it. Only the replicated state holds one.
type Store struct {
	Table
	hostStore *host.Store
	queues    *queue.Store
	observer  Observer
}

// NewStore returns a store without tasks.
func NewStore(at *change.Position, hosts *host.Store, queues *queue.Store) *Store {
	return &Store{
		Table: Table{
			at: at, hosts: &hosts.Table,
			byID: map[string]*Task{}, arrays: map[string]*Array{}, memberLike: map[string]int{}, withFiles: map[*Task]struct{}{},
			accounts: map[string]Account{}, contexts: map[string]*Context{}, dependents: map[string][]*Task{},
			classes: map[ClassKey]*Class{}, avoiding: map[*Task]struct{}{}, onHosts: map[*host.Host]*onHost{},
		},
		hostStore: hosts, queues: queues, observer: unobserved{},
	}
}

// Observe has an observer hear of every later change.
func (s *Store) Observe(o Observer) { s.observer = o }

// Len counts the tasks that have been created and are not forgotten.
func (x *Table) Len() int { return len(x.byID) }

// Get returns a task that has been created, or nil.
func (x *Table) Get(id string) *Task { return x.byID[id] }

// Array returns an array, or nil.
func (x *Table) Array(id string) *Array { return x.arrays[id] }

// Arrays yields the arrays in no order.
func (x *Table) Arrays() iter.Seq[*Array] { return maps.Values(x.arrays) }

// Find is Get that also knows the members of arrays that have not been created. For those it returns a copy.
func (x *Table) Find(id string) *Task {
	if t := x.byID[id]; t != nil {
		return t
	}
	if a, index := x.uncreated(id); a != nil {
		return a.member(index)
	}
	return nil
}

// Named is Find for an id that may also be an array's, which gives its remainder.
func (x *Table) Named(id string) *Task {
	if a := x.arrays[id]; a != nil {
		return a.remainder
	}
	return x.Find(id)
}

// StateOf returns the state of a task or an array, or "" if there is none by that id.
func (x *Table) StateOf(id string) api.TaskState {
	if t := x.Find(id); t != nil {
		return t.state
	}
	if a := x.arrays[id]; a != nil {
		return a.State()
	}
	return ""
}

// FailureOf returns the task that has kept a task or an array from succeeding, or nil.
func (x *Table) FailureOf(id string) *Task {
	if a := x.arrays[id]; a != nil {
		return a.failure
	}
	if t := x.Find(id); t != nil && t.state.Final() && t.state != api.Succeeded {
		return t
	}
	return nil
}

// HasMemberLike reports whether a task or an array has an id like those that an array's members would get.
func (x *Table) HasMemberLike(array string) bool { return x.memberLike[array] > 0 }

// All yields, by serial, the tasks that have been created and are not forgotten.
func (x *Table) All() iter.Seq[*Task] {
	return func(yield func(*Task) bool) {
		for i, entry := range x.arrivals {
			tasks := x.arrivals[i : i+1]
			if entry.array != nil {
				tasks = entry.array.members
			}
			for _, t := range tasks {
				if !t.forgotten && !yield(t) {
					return
				}
			}
		}
	}
}

// Entries returns the single tasks and the remainders of arrays, by serial. Some may be forgotten.
func (x *Table) Entries() []*Task { return x.arrivals }

// EntriesUpTo returns the Entries with a serial or a lower one.
func (x *Table) EntriesUpTo(serial uint64) []*Task { return x.arrivals[:x.arrivalsFrom(serial+1)] }

// arrivalsFrom returns the place of the first entry with a serial or a higher one.
func (x *Table) arrivalsFrom(serial uint64) int {
	at, _ := slices.BinarySearchFunc(x.arrivals, serial, compareSerial)
	return at
}

func compareSerial(t *Task, serial uint64) int { return cmp.Compare(t.serial, serial) }

// LastSerial is that of the last task that has arrived.
func (x *Table) LastSerial() uint64 { return x.serial }

// Ended returns the ended tasks and cancelled remainders that are kept and name no outputs, oldest first.
func (x *Table) Ended() []*Task { return x.ended }

// Dependents returns the single tasks and remainders that wait for a task or an array.
func (x *Table) Dependents(id string) []*Task { return x.dependents[id] }

// Cancellations returns those that are in progress, oldest first.
func (x *Table) Cancellations() []change.Cancellation { return x.cancellations }

// Cancelling reports whether the cancellation with a sequence in the control stream is in progress.
func (x *Table) Cancelling(request uint64) bool { return x.cancellationAt(request) >= 0 }

func (x *Table) cancellationAt(request uint64) int {
	return slices.IndexFunc(x.cancellations, func(c change.Cancellation) bool { return c.Request == request })
}

// without removes an element from a list, in place.
func without[T comparable](list []T, element T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == element })
}
