package supervisor

import (
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// diskUser measures what one running task takes on the disk: its working directory, and the
// files elsewhere, or with no name, that it has been seen to hold open for writing.
type diskUser struct {
	work    string
	started time.Time
	process *process
	// exited means that the process's group and cgroup may be another task's.
	exited atomic.Bool

	// mu guards outside, which is by inode.
	mu      sync.Mutex
	outside map[uint64]outsideFile
}

// outsideFile is a file that a task writes to, and that is not in its working directory.
type outsideFile struct {
	diskspace.File
	path string
	// shared means that it is open for appending, as a log is that others write to as well.
	shared bool
	// first and last are from when it was first seen open, and from the latest measurement.
	first, last fileProgress
}

// fileProgress is a file's size, and how much the task had written to anything by then.
type fileProgress struct{ size, written int64 }

// update keeps the highest count of written bytes, since a process can take its own with it as it ends.
func (f *outsideFile) update(file diskspace.File, written int64) {
	f.File = file
	f.last = fileProgress{size: file.Bytes, written: max(written, f.last.written)}
}

// grownSince charges a task for no more of a shared file than it has written.
func (f outsideFile) grownSince(from fileProgress) int64 {
	grown := f.last.size - from.size
	if f.shared {
		grown = min(grown, f.last.written-from.written)
	}
	return max(0, grown)
}

// diskUse is what a task took at one moment.
type diskUse struct {
	// work is its directory, and created the part of that in files that are newer than the baseline.
	work, created diskspace.Amount
	outside       map[uint64]outsideFile
}

func (u *diskUser) measure(since time.Time) diskUse {
	outside := u.outsideFiles()
	work, created := diskspace.Used(u.work, since)
	return diskUse{work: work, created: created, outside: outside}
}

// outsideFiles includes files that have been closed, since a writer exits when the disk is full.
func (u *diskUser) outsideFiles() map[uint64]outsideFile {
	u.mu.Lock()
	defer u.mu.Unlock()
	dir, ok := diskspace.Stat(u.work)
	if !ok {
		return nil
	}
	links, written := u.openFiles()
	files := map[uint64]outsideFile{}
	for inode, known := range u.outside {
		if file, ok := diskspace.Stat(known.path); ok && file.Device == dir.Device && file.Inode == inode {
			known.update(file, written)
			files[inode] = known
		}
	}
	// The kernel gives the paths of open files without symbolic links.
	work, _ := filepath.EvalSymlinks(u.work)
	for link, path := range links {
		file, ok := diskspace.Stat(link)
		inside := file.Linked && strings.HasPrefix(path, work+"/")
		if !ok || inside || !file.Regular || file.Device != dir.Device {
			continue
		}
		known, ok := u.outside[file.Inode]
		known.update(file, written)
		if !ok {
			known.first = known.last
		}
		known.path, known.shared = path, appends(link)
		files[file.Inode] = known
	}
	u.outside = files
	return files
}

// openFiles returns what the task has open for writing, and how much its processes have written.
func (u *diskUser) openFiles() (links map[string]string, written int64) {
	links = map[string]string{}
	for _, pid := range u.process.others() {
		maps.Copy(links, openForWriting(pid))
		_, its := transferred(pid)
		written += its
	}
	if u.exited.Load() {
		return nil, 0
	}
	return links, written
}

// diskGrowth is what a task has taken since a baseline.
type diskGrowth struct {
	inside, outside diskspace.Amount
	// held is all that it takes.
	held diskspace.Amount
	// largest is the outside file that grew most.
	largest outsideFile
}

// growth counts only what is known to be new: what a measurement shows to have been added, and
// without one, the files that were created since the baseline.
func (u *diskUser) growth(base diskBaseline) diskGrowth {
	now := u.measure(base.at)
	before, measured := base.uses[u]
	g := diskGrowth{inside: now.created, held: now.work}
	if measured || u.started.After(base.at) {
		g.inside = now.work.Minus(before.work)
	}
	var most int64
	for inode, file := range now.outside {
		from := file.first
		if earlier, ok := before.outside[inode]; ok {
			from = earlier.last
		} else if file.Created.After(base.at) {
			from = fileProgress{}
		}
		grown := file.grownSince(from)
		g.outside.Bytes += grown
		g.held.Bytes += file.Bytes
		if grown > most {
			g.largest, most = file, grown
		}
	}
	return g
}
