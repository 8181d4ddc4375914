package workdir

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

const (
	// A Quota is checked every quotaEvery, or less often so that measuring takes 1/quotaShare of the time.
	quotaEvery = 500 * time.Millisecond
	quotaShare = 10
	// maxMeasuring is how many directories are measured at once, for all quotas together.
	maxMeasuring = 4
)

var measuring = make(chan struct{}, maxMeasuring)

// DiskLimit is a disk request. A replica's lasts from one of its processes to the next. It is safe for concurrent use.
type DiskLimit struct {
	// request is in bytes, and zero for none.
	request atomic.Int64
	// tolerated is what a replica held when it first started over its request, and zero once it is within that.
	// It may keep so much, or it could never start to free any.
	tolerated atomic.Int64
}

// NewDiskLimit returns a limit of so many bytes, or none for zero.
func NewDiskLimit(bytes int64) *DiskLimit {
	limit := new(DiskLimit)
	limit.Set(bytes)
	return limit
}

// Set replaces the request.
func (d *DiskLimit) Set(bytes int64) {
	if d.request.Swap(bytes) != bytes {
		d.tolerated.Store(0)
	}
}

// compare holds a measurement against the limit.
func (d *DiskLimit) compare(used int64) Excess {
	request := d.request.Load()
	if request == 0 || used <= request {
		d.tolerated.Store(0)
		return Excess{}
	}
	if used <= d.tolerated.Load() {
		return Excess{}
	}
	return Excess{Used: used, Limit: request}
}

// Quota holds one attempt, or one process of a replica, to its disk request. It goes by measuring,
// which needs no privileges and works on any file system.
type Quota struct {
	limit *DiskLimit
	// upper exists while work is an overlay, and has what was written there.
	work, upper string
	// inputs is the size of a task's copies of its inputs, which does not count.
	inputs int64
}

// TaskQuota must be made before the attempt's directory is claimed. It measures the inputs that are staged there.
func (l Layout) TaskQuota(key string, limit int64) *Quota {
	return &Quota{
		limit:  NewDiskLimit(limit),
		work:   l.Work(key),
		upper:  l.upper(key),
		inputs: diskspace.Contents([]string{l.staged(key, "work")}, nil),
	}
}

// ReplicaQuota must be made before the process starts. It returns an excess if the process must not start,
// because the replica has grown since it was last let start over its request. Otherwise each restart could add to it.
func ReplicaQuota(dir string, limit *DiskLimit) (*Quota, Excess) {
	q := &Quota{limit: limit, work: dir}
	if limit.request.Load() == 0 {
		return q, Excess{}
	}
	used := diskspace.Contents([]string{dir}, nil)
	limit.tolerated.CompareAndSwap(0, used)
	return q, limit.compare(used)
}

// Excess is a measurement that is over its limit. The zero value stands for none.
type Excess struct{ Used, Limit int64 }

// Check measures once. temp is the temporary directory, or "". Open files count if they have no name.
func (q *Quota) Check(temp string, writes func() Writes) Excess {
	if q.limit.request.Load() == 0 {
		return Excess{}
	}
	own := q.work
	if exists(q.upper) {
		own = q.upper
	}
	// An overlay's files have a device of their own.
	unnamed := writes().unnamedBeside(q.work, own, temp)
	return q.limit.compare(diskspace.Contents([]string{own, temp}, unnamed) - q.inputs)
}

// unnamedBeside returns the open files that have no name, and are on the file systems of some directories.
func (w Writes) unnamedBeside(dirs ...string) (files []diskspace.File) {
	var devices []uint64
	for _, dir := range dirs {
		if top, ok := diskspace.Stat(dir); ok {
			devices = append(devices, top.Device)
		}
	}
	for _, open := range w.Files {
		file, ok := diskspace.Stat(open.Link)
		if ok && file.Regular && !file.Linked && (open.InContainer || slices.Contains(devices, file.Device)) {
			files = append(files, file)
		}
	}
	return files
}

// Watch returns as soon as the quota is exceeded, or with no excess once done is closed.
func (q *Quota) Watch(done <-chan struct{}, temp string, writes func() Writes) Excess {
	for pause := quotaEvery; ; {
		select {
		case <-done:
			return Excess{}
		case <-time.After(pause):
		}
		select {
		case <-done:
			return Excess{}
		case measuring <- struct{}{}:
		}
		began := time.Now()
		excess := q.Check(temp, writes)
		if excess.Used > 0 {
			// One pass may add a file that was then removed to another that was written after it.
			excess = q.Check(temp, writes)
		}
		<-measuring
		if excess.Used > 0 {
			return excess
		}
		pause = max(quotaEvery, (quotaShare-1)*time.Since(began))
	}
}
