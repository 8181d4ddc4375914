package inputs

import (
	"errors"
	"fmt"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

var errNoRoomNow = errors.New("the disk has no room for them now")

// reserve finds room for writing a plan and caching its chunks, until done is called. It empties
// the cache if need be. If only the plan itself fits, the chunks are not cached.
func (t *transfer) reserve(p plan) (done func(), err error) {
	needed := p.size()
	withChunks := needed
	for chunk, source := range p.chunks() {
		// This also keeps the chunks that are there from making way for the rest.
		if _, cached := t.chunks.Find(t.chunkPath(chunk)); !cached {
			withChunks = withChunks.Plus(sizeOfFile(int64(source.size)))
		}
	}
	done, lacking := t.tryReserve(withChunks)
	if done == nil {
		t.RemoveCopies()
		done, lacking = t.tryReserve(withChunks)
	}
	if done == nil {
		t.cache.Free(lacking)
		done, _ = t.tryReserve(withChunks)
	}
	if done != nil {
		return done, nil
	}
	t.bypass = true
	done, lacking = t.tryReserve(needed)
	if done == nil {
		t.chunks.Release()
		t.cache.Free(lacking)
		done, lacking = t.tryReserve(needed)
	}
	if done == nil && t.FreeImages != nil {
		t.FreeImages(lacking)
		done, _ = t.tryReserve(needed)
	}
	if done == nil {
		return nil, t.noRoom(needed)
	}
	return done, nil
}

// tryReserve reserves room that leaves the host able to take work, or else returns what it lacks.
func (f *Fetcher) tryReserve(room diskspace.Amount) (done func(), lacking diskspace.Amount) {
	disk := f.Dir.Disk()
	f.mu.Lock()
	defer f.mu.Unlock()
	lacking = lacks(disk, room.Plus(f.reserved))
	if lacking != (diskspace.Amount{}) {
		return nil, lacking
	}
	f.reserved = f.reserved.Plus(room)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.reserved = f.reserved.Minus(room)
	}, lacking
}

// lacks returns how much a disk must free to give some room. A file system that states no total has no limit.
func lacks(disk diskspace.Disk, room diskspace.Amount) diskspace.Amount {
	lacking := room.Plus(disk.Wants(diskspace.WorkMargin())).Minus(disk.Free)
	if disk.Total.Bytes == 0 {
		lacking.Bytes = 0
	}
	if disk.Total.Inodes == 0 {
		lacking.Inodes = 0
	}
	return lacking
}

// noRoom tells inputs that will fit once other attempts have gone from those that never will.
func (f *Fetcher) noRoom(needed diskspace.Amount) error {
	before := f.Dir.Disk().Free
	passing := f.Dir.PassingUse()
	disk := f.Dir.Disk()
	// What was written or removed during the count must not make the disk seem smaller.
	disk.Free = before.Plus(disk.Free.Minus(before)).Plus(passing)
	most := disk.Free.Minus(disk.Wants(diskspace.WorkMargin()))
	switch lacking := lacks(disk, needed); {
	case lacking.Bytes > 0:
		return fmt.Errorf("they take %d MiB, and its disk has room for %d MiB at most", needed.Bytes>>20, most.Bytes>>20)
	case lacking.Inodes > 0:
		return fmt.Errorf("they are %d files, and its disk has room for %d at most", needed.Inodes, most.Inodes)
	}
	if disk.Total.Inodes == 0 {
		needed.Inodes = 0
	}
	f.MakeRoom(needed)
	return errNoRoomNow
}
