package core

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
)

// ErrNewer marks a snapshot in a format that this release does not know.
var ErrNewer = errors.New("a newer Billet wrote it")

// restorer builds a state from a snapshot's frames.
type restorer struct {
	*State
	from  io.Reader
	frame bytes.Buffer
	// all has the tasks by serial, forgotten ones too.
	all     []*task
	rests   map[uint64]*task
	array   *array
	request *requestImage
	sources []*source
	gangs   map[uint64]*gang
	holds   map[*host]fleet.Hold
	service *service
	specs   []*api.Service
	moves   map[*replica]string
}

// Restore returns the state that a snapshot holds. Replay goes on with the next commit.
func Restore(cfg Config, from io.Reader) (state *State, err error) {
	// Damage is for a checksum to find. What passes that and refers to things that
	// the snapshot lacks ends here, rather than in a check beside every reference.
	defer func() {
		if fault := recover(); fault != nil {
			state, err = nil, fmt.Errorf("the snapshot contradicts itself: %v", fault)
		}
	}()
	r := restorer{State: New(cfg), from: from, rests: map[uint64]*task{}, gangs: map[uint64]*gang{}, holds: map[*host]fleet.Hold{}, moves: map[*replica]string{}}
	pool, err := r.readPool()
	for i := 0; err == nil && i < pool.Parts; i++ {
		err = r.readPart()
	}
	if err != nil {
		return nil, fmt.Errorf("read the snapshot: %w", err)
	}
	r.link(pool)
	return r.State, nil
}

func (r *restorer) read(into any) error { return codec.ReadFrame(r.from, &r.frame, into) }

func (r *restorer) readVersion() error {
	// The version is read alone, since a newer format may give other fields other types.
	var format struct {
		Version int `json:"v"`
	}
	err := r.read(&format)
	if err == nil && format.Version > snapshotVersion {
		return fmt.Errorf("it has format version %d, and this Billet reads version %d: %w", format.Version, snapshotVersion, ErrNewer)
	}
	return err
}

func (r *restorer) readPoolImage() (*poolImage, error) {
	if err := r.readVersion(); err != nil {
		return nil, err
	}
	p := new(poolImage)
	return p, codec.Unmarshal(r.frame.Bytes(), p)
}

func (r *restorer) readPool() (*poolImage, error) {
	p, err := r.readPoolImage()
	if err != nil {
		return nil, err
	}
	r.now, r.committed, r.stamp, r.secret, r.writers, r.epochLift = p.Time.time(), p.Time.time(), p.Stamp, p.Secret, p.Writers, p.EpochLift
	r.cursor, r.nextEvent, r.encoding, r.serial, r.rejections.forgotten = p.Cursor, p.NextEvent, p.Encoding, p.Serial, p.Dropped
	for _, rejected := range p.Rejected {
		r.rejections.add(rejected.Refused, rejected.Reason, rejected.Code)
	}
	room := min(max(0, p.Tasks), DefaultMaxTasks)
	r.tasks, r.arrivals, r.all = make(map[string]*task, room), make([]*task, 0, room), make([]*task, 0, room)
	r.applySettings(&p.Settings)
	return p, nil
}

func (r *restorer) readPart() error {
	var part partImage
	if err := r.read(&part); err != nil {
		return err
	}
	for i := range part.Hosts {
		r.addHost(&part.Hosts[i])
	}
	r.sources = r.sources[:0]
	for _, image := range part.Sources {
		r.sources = append(r.sources, r.shelves.sourceOf(part.Kinds[image.Kind], image.Context, image.Owner, image.Trace, image.Submitted.time()))
	}
	for i := range part.Tasks {
		r.addTask(&part.Tasks[i])
	}
	if part.Service != nil {
		if err := r.addService(part.Service); err != nil {
			return err
		}
	}
	for i := range part.Replicas {
		r.addReplica(&part.Replicas[i])
	}
	return nil
}

func (r *restorer) addHost(image *hostImage) {
	h := newHost(*image.Spec)
	h.instance, h.term, h.number, h.interval, h.Measured = image.Instance, image.Term, image.Number, image.Interval, image.Memory
	h.Lost, h.Paused, h.left, h.Draining, h.emptied = image.Lost, image.Paused, image.Left, image.Draining, image.Emptied
	h.lostAt, h.declined, h.deadline, h.sparedUntil = image.LostAt.time(), image.Declined.time(), image.Deadline.time(), image.SparedUntil.time()
	h.Aside, h.asideUntil, h.announced, h.strikes = image.Aside, image.AsideUntil.time(), image.Announced, image.Strikes
	h.ownersSince = image.OwnersSince
	h.Short = image.Short
	for _, at := range image.Losses {
		h.losses = append(h.losses, at.time())
	}
	r.hosts[h.ID()], r.holds[h] = h, fleet.Hold{Task: image.HeldByTask, Context: image.HeldBy}
	r.watch(h)
	r.changed(h)
}

func (r *restorer) task(serial uint64) *task {
	if serial&restBit != 0 {
		return r.rests[serial&^restBit]
	}
	at, _ := slices.BinarySearchFunc(r.all, serial, func(t *task, serial uint64) int { return cmp.Compare(t.serial, serial) })
	return r.all[at]
}

func (r *restorer) tasksOf(serials []uint64) []*task {
	tasks := make([]*task, len(serials))
	for i, serial := range serials {
		tasks[i] = r.task(serial)
	}
	return tasks
}

// link restores what refers from one task, host or replica to another.
func (r *restorer) link(pool *poolImage) {
	r.ended = r.tasksOf(pool.Ended)
	for _, d := range pool.Dependents {
		waiting := r.tasksOf(d.Tasks)
		for i, t := range waiting {
			waiting[i] = t.entry() // Version 1 lists an array's members.
		}
		r.dependents[d.Of] = slices.Compact(waiting)
		for _, t := range r.dependents[d.Of] {
			t.blockers++
		}
	}
	for i := range pool.Contexts {
		r.addContext(&pool.Contexts[i])
	}
	for _, c := range pool.Cancellations {
		r.cancellations = append(r.cancellations, &cancelling{Cancellation: c})
	}
	for _, id := range pool.Unannounced {
		r.unannounced = append(r.unannounced, r.arrays[id])
	}
	for t := range r.allTasks() {
		if since := t.pendingSince; t.state == api.Pending && !t.delayed() && (t.entry().blockers == 0 || !since.IsZero()) {
			r.enqueue(t)
			t.pendingSince = since
		}
	}
	for _, image := range pool.Reservations {
		t, h := r.task(image.Task), r.hosts[image.Host]
		r.applyReserved(t, h, image.Preempts)
		h.progress, h.lostWork = image.Progress.time(), image.LostWork
		for _, victim := range image.Victims {
			r.applyWarning(r.task(victim.Task), t, victim.Deadline.time())
		}
	}
	r.warned = r.tasksOf(pool.Warned)
	for _, name := range pool.Unbegun {
		r.contexts[name].begun = false
	}
	for successor, key := range r.moves {
		successor.predecessor, r.replicas[key].successor = r.replicas[key], successor
	}
	for _, key := range pool.Copies {
		r.copies = append(r.copies, r.replicas[key])
	}
	for h, hold := range r.holds {
		h.SetHold(hold)
	}
	r.index.Recall(pool.Planners)
}
