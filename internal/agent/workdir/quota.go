package workdir

import (
	"slices"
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

// Quota holds one attempt, or one process of a replica, to its disk request. It goes by measuring,
// which needs no privileges and works on any file system.
type Quota struct {
	// limit returns the request in bytes, or zero for none.
	limit func() int64
	// upper exists while work is an overlay, and has what was written there.
	work, upper string
	// inputs is the size of a task's copies of its inputs, which does not count.
	inputs int64
	// floor is what a replica's directory held at its start. It may keep that, or it could never start to shrink it.
	floor int64
}

// TaskQuota must be made before the attempt's directory is claimed. It measures the inputs that are staged there.
func (l Layout) TaskQuota(key string, limit int64) *Quota {
	return &Quota{
		limit:  func() int64 { return limit },
		work:   l.Work(key),
		upper:  l.upper(key),
		inputs: diskspace.Contents([]string{l.staged(key, "work")}, nil),
	}
}

// ReplicaQuota must be made before the process starts. Its limit may change at any time.
func ReplicaQuota(dir string, limit func() int64) *Quota {
	q := &Quota{limit: limit, work: dir}
	if limit() > 0 {
		q.floor = diskspace.Contents([]string{dir}, nil)
	}
	return q
}

// Excess is a measurement that is over its limit. The zero value stands for none.
type Excess struct{ Used, Limit int64 }

// Check measures once. temp is the temporary directory, or "". Open files count if they have no name.
func (q *Quota) Check(temp string, writes func() Writes) Excess {
	limit := q.limit()
	if limit == 0 {
		return Excess{}
	}
	own := q.work
	if exists(q.upper) {
		own = q.upper
	}
	// An overlay's files have a device of their own.
	unnamed := writes().unnamedBeside(q.work, own, temp)
	used := diskspace.Contents([]string{own, temp}, unnamed) - q.inputs
	if used <= max(limit, q.floor) {
		return Excess{}
	}
	return Excess{Used: used, Limit: limit}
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
