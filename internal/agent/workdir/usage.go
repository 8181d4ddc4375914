package workdir

import (
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// Writes describes what a task's processes are writing to.
type Writes struct {
	Files []OpenFile
	// Bytes is how much they have written, to anything.
	Bytes int64
}

// OpenFile is a file that is open for writing.
type OpenFile struct {
	// Link leads to the file even if it has no name any more. Path is the name that the kernel gives.
	Link, Path string
	Append     bool
	// InContainer means that it is, or was, among the files of a container, and not in a mount of the host's.
	InContainer bool
}

// watchedTask measures what one running task takes on the disk: its working and temporary directories, and the
// files elsewhere, or with no name, that it has been seen to hold open for writing.
type watchedTask struct {
	// upper exists while work is an overlay, and has what the task wrote there.
	work, upper string
	// container exists if it has one, and has what it wrote outside its directory.
	container string
	// temp is its temporary directory, which may be on another disk, or "".
	temp    string
	started time.Time
	writes  func() Writes
	kill    func()

	// mu guards outside, which is by inode.
	mu      sync.Mutex
	outside map[uint64]outsideFile
}

// outsideFile is a file that a task writes to, and that is in neither of its directories.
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

// usage is what a task took at one moment.
type usage struct {
	work, temp dirUsage
	outside    map[uint64]outsideFile
}

// dirUsage is all that a directory takes, and the part of that in files that are newer than the baseline.
type dirUsage struct{ all, created diskspace.Amount }

// onDisk returns the directory in which the task's own files take room.
func (task *watchedTask) onDisk() string {
	if exists(task.upper) {
		return task.upper
	}
	return task.work
}

func (task *watchedTask) measure(since time.Time) usage {
	outside := task.outsideFiles()
	work, created := diskspace.Used(task.onDisk(), since)
	root, createdInRoot := diskspace.Used(task.container, since)
	u := usage{work: dirUsage{work.Plus(root), created.Plus(createdInRoot)}, outside: outside}
	dir, _ := diskspace.Stat(task.onDisk())
	if temp, ok := diskspace.Stat(task.temp); ok && temp.Device == dir.Device {
		u.temp.all, u.temp.created = diskspace.Used(task.temp, since)
	}
	return u
}

// outsideFiles includes files that have been closed, since a writer exits when the disk is full.
func (task *watchedTask) outsideFiles() map[uint64]outsideFile {
	task.mu.Lock()
	defer task.mu.Unlock()
	dir, ok := diskspace.Stat(task.onDisk())
	if !ok {
		return nil
	}
	// An overlay's files have a device of their own.
	view, _ := diskspace.Stat(task.work)
	writes := task.writes()
	files := map[uint64]outsideFile{}
	for inode, known := range task.outside {
		if file, ok := diskspace.Stat(known.path); ok && file.Device == dir.Device && file.Inode == inode {
			known.update(file, writes.Bytes)
			files[inode] = known
		}
	}
	// The kernel gives the paths of open files without symbolic links.
	work, _ := filepath.EvalSymlinks(task.work)
	for _, open := range writes.Files {
		file, ok := diskspace.Stat(open.Link)
		inTemp := task.temp != "" && strings.HasPrefix(open.Path, task.temp+"/")
		inside := file.Linked && (open.InContainer || inTemp || strings.HasPrefix(open.Path, work+"/"))
		onDisk := open.InContainer || file.Device == dir.Device || file.Device == view.Device
		if !ok || inside || !file.Regular || !onDisk {
			continue
		}
		known, ok := task.outside[file.Inode]
		known.update(file, writes.Bytes)
		if !ok {
			known.first = known.last
		}
		known.path = open.Path
		known.shared = open.Append
		files[file.Inode] = known
	}
	task.outside = files
	return files
}

// growth is what a task has taken since a baseline.
type growth struct {
	inside, temp, outside diskspace.Amount
	// total is all that it takes.
	total diskspace.Amount
	// largest is the outside file that grew most.
	largest outsideFile
}

// growth counts only what is known to be new: what a measurement shows to have been added, and
// without one, the files that were created since the baseline.
func (task *watchedTask) growth(base baseline) growth {
	now := task.measure(base.at)
	before, measured := base.uses[task]
	g := growth{inside: now.work.created, temp: now.temp.created, total: now.work.all.Plus(now.temp.all)}
	if measured || task.started.After(base.at) {
		g.inside = now.work.all.Minus(before.work.all)
		g.temp = now.temp.all.Minus(before.temp.all)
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
		g.total.Bytes += file.Bytes
		if grown > most {
			g.largest = file
			most = grown
		}
	}
	return g
}
