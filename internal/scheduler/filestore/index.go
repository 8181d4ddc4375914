package filestore

import (
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// index is what the store knows of its objects. Its lock is never held for long, since the writer's loop takes it too.
type index struct {
	now func() time.Time

	mu      sync.Mutex
	objects map[key]*object
	// writing has the keys that are being stored, each with a channel that is closed when that has ended.
	writing map[key]chan struct{}
	// garbage has the copies that are to be removed. They still count against the limits.
	garbage map[name]bool
	// uploads has the chunks that each attempt has put. They are all that its host may learn of or commit.
	uploads map[attempt]*upload
	// refused has when each owner's client was last refused for lack of room, which ends its earlier chunks' leases.
	refused map[string]time.Time
	puts    map[string]puts
	quotas
	// sweep numbers the latest sweep that has begun, and added counts the objects that have been added.
	sweep, added uint64
}

// object is the stored copy of a key.
type object struct {
	name name
	// used is when its lease began, in Unix nanoseconds.
	used int64
	// keptBy is the number of a sweep that must keep it. Every use sets it, so a sweep
	// keeps whatever was used while it ran, however short the lease.
	keptBy uint64
	// serial is index.added at the time when it was added.
	serial uint64
}

// upload is what one attempt has put.
type upload struct {
	chunks map[key]bool
	bytes  int64
}

// sender is who stores: an owner's client, or the host of one of the owner's attempts.
type sender struct {
	owner string
	attempt
}

func newIndex(now func() time.Time) *index {
	return &index{
		now:     now,
		objects: map[key]*object{}, writing: map[key]chan struct{}{}, garbage: map[name]bool{},
		uploads: map[attempt]*upload{}, refused: map[string]time.Time{}, puts: map[string]puts{},
		quotas: quotas{byOwner: map[string]amount{}},
	}
}

// use keeps an object through the present sweep, and renews its lease. A host's chunks need no lease, since its upload keeps them.
func (x *index) use(k key, o *object, by sender) {
	o.keptBy = x.sweep
	if by.isClient() || k.isMarker() {
		o.used = x.now().UnixNano()
	}
}

// visible returns a chunk, if the sender may know that the store has it.
func (x *index) visible(by sender, chunk protocol.Digest) (key, *object) {
	k := chunkKey(by.owner, chunk)
	if u := x.uploads[by.attempt]; !by.isClient() && (u == nil || !u.chunks[k]) {
		return k, nil
	}
	return k, x.objects[k]
}

// locate returns the name of a chunk that is visible to a sender, or "".
func (x *index) locate(by sender, chunk protocol.Digest) name {
	x.mu.Lock()
	defer x.mu.Unlock()
	if _, o := x.visible(by, chunk); o != nil {
		return o.name
	}
	return ""
}

// missing returns the indexes of the chunks that a sender must put, and keeps the others.
func (x *index) missing(by sender, chunks []protocol.Digest) []int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.useChunks(by, chunks)
}

func (x *index) useChunks(by sender, chunks []protocol.Digest) (missing []int) {
	for i, chunk := range chunks {
		x.pause(i)
		if k, o := x.visible(by, chunk); o != nil {
			x.use(k, o, by)
		} else {
			missing = append(missing, i)
		}
	}
	return missing
}

// hold reports whether a tree is committed, and keeps it.
func (x *index) hold(tree protocol.Tree, by attempt) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	k := markerKey(tree, by)
	o := x.objects[k]
	if o != nil {
		x.use(k, o, sender{tree.Owner, by})
	}
	return o != nil
}

// write is what a put or a commit must do next. With neither field set, it is done.
type write struct {
	// name is to be stored, and then passed to finish.
	name name
	// wait is closed when another write of the same key has ended. The caller then begins again.
	wait <-chan struct{}
}

// beginPut makes room for a chunk, unless the store has it. The caller has verified the chunk.
func (x *index) beginPut(by sender, chunk protocol.Digest, size int) (write, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if by.isClient() {
		x.notePut(by.owner)
	}
	k := chunkKey(by.owner, chunk)
	if o := x.objects[k]; o != nil {
		x.accept(by, o)
		return write{}, nil
	}
	return x.reserve(k, size)
}

// beginCommit makes room for a tree's marker if all its chunks are there. From then on, sweeps keep them.
func (x *index) beginCommit(by sender, manifest protocol.Digest, chunks []protocol.Digest) (write, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	// A sweep that begins during a pause has not seen the chunks used before.
	for done := false; !done; {
		sweep := x.sweep
		if len(x.useChunks(by, chunks)) > 0 {
			return write{}, errNoChunk
		}
		done = sweep == x.sweep
	}
	k := markerKey(protocol.Tree{Owner: by.owner, Manifest: manifest}, by.attempt)
	o := x.objects[k]
	if o == nil {
		return x.reserve(k, 0)
	}
	x.use(k, o, by)
	// A successor knows only the time in the marker's name, so an old marker is replaced if there is room.
	if _, _, stored, _ := o.name.parse(); x.now().Sub(stored) > Lease/4 {
		if w, err := x.reserve(k, 0); err == nil {
			return w, nil
		}
	}
	return write{}, nil
}

// committed ends the leases of a tree's chunks, since its marker keeps them now.
func (x *index) committed(owner string, chunks []protocol.Digest) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for i, chunk := range chunks {
		x.pause(i)
		if o := x.objects[chunkKey(owner, chunk)]; o != nil {
			o.used = 0
		}
	}
}

func (x *index) reserve(k key, size int) (write, error) {
	if wait := x.writing[k]; wait != nil {
		return write{wait: wait}, nil
	}
	n := newName(k, size, x.now())
	if err := x.checkRoom(n); err != nil {
		return write{}, err
	}
	x.charge(n, 1)
	x.writing[k] = make(chan struct{})
	return write{name: n}, nil
}

// finish ends a write. If one that seemed to fail was stored after all, a later merge finds it.
func (x *index) finish(by sender, n name, stored bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	k, _, _, _ := n.parse()
	close(x.writing[k])
	delete(x.writing, k)
	if stored {
		x.accept(by, x.add(k, n))
	} else {
		x.charge(n, -1)
	}
}

// add makes a copy the one of its key. The caller has charged for it.
func (x *index) add(k key, n name) *object {
	if old := x.objects[k]; old != nil {
		x.discard(k, old)
	}
	x.added++
	o := &object{name: n, keptBy: x.sweep, serial: x.added}
	x.objects[k] = o
	return o
}

// accept notes that a sender has stored an object.
func (x *index) accept(by sender, o *object) {
	k, size, _, _ := o.name.parse()
	x.use(k, o, by)
	if by.isClient() || k.isMarker() {
		return
	}
	u := x.uploads[by.attempt]
	if u == nil {
		u = &upload{chunks: map[key]bool{}}
		x.uploads[by.attempt] = u
	}
	if !u.chunks[k] {
		u.chunks[k] = true
		u.bytes += int64(size)
	}
}

// discard makes an object garbage. Nobody can use it from then on.
func (x *index) discard(k key, o *object) {
	delete(x.objects, k)
	x.garbage[o.name] = true
}

// abandon lets the next sweep remove what a sender has put and not committed, since its upload has failed.
func (x *index) abandon(by sender) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if by.isClient() {
		x.refused[by.owner] = x.now()
	} else {
		delete(x.uploads, by.attempt)
	}
}

// each calls visit for each entry of one of the index's maps, under its lock.
// It pauses in between, so it may pass over entries that are added meanwhile.
func each[K comparable, V any](x *index, entries map[K]V, visit func(K, V)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	visited := 0
	for k, v := range entries {
		visit(k, v)
		x.pause(visited)
		visited++
	}
}

// pause lets others take the lock at every thousandth step of long work.
func (x *index) pause(step int) {
	if step%1000 == 999 {
		x.mu.Unlock()
		x.mu.Lock() //nolint:staticcheck // A mutex goes to whoever has waited for a millisecond.
	}
}

// lastAdded returns the serial of the newest object.
func (x *index) lastAdded() uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.added
}

// merge makes the index agree with a list of the stream that was begun when lastAdded returned since.
// The condemned copies may be removed at any time, so they are garbage.
func (x *index) merge(listed, condemned map[name]bool, since uint64) {
	each(x, x.objects, func(k key, o *object) {
		if o.serial <= since && !listed[o.name] || condemned[o.name] {
			x.discard(k, o)
		}
	})
	each(x, listed, func(n name, _ bool) {
		k, _, stored, ok := n.parse()
		if !ok || x.garbage[n] || x.writing[k] != nil {
			return
		}
		other := x.objects[k]
		if other != nil && other.name == n {
			return
		}
		x.charge(n, 1)
		used := min(stored.UnixNano(), x.now().UnixNano())
		if condemned[n] {
			x.garbage[n] = true
		} else if other != nil {
			x.garbage[n] = true
			other.used = max(other.used, used)
		} else {
			x.add(k, n).used = used
		}
	})
}

// removed notes that a copy has left the stream.
func (x *index) removed(n name) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.garbage[n] {
		delete(x.garbage, n)
		x.charge(n, -1)
	}
}
