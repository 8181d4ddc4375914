package supervisor

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// A young directory holds results that their owner has had no time to fetch. It goes only once
// the disk has stopped filling, so that a task which fills it is judged first, and is not fed.
const (
	youngAge = 10 * time.Minute
	// steadyTime is how long the free space must have held, and steadyTimeIdle that if nothing runs.
	steadyTime     = 10 * time.Second
	steadyTimeIdle = time.Second
	// steadyShare divides fullMargin to give the loss that still counts as steady.
	steadyShare = 64
)

// reliefSteps says how old a directory must be for a Janitor to remove it before its
// Retention is over, while the disk has less than a margin free.
var reliefSteps = []struct {
	margin diskspace.Margin
	age    time.Duration
}{
	{diskspace.Margin{Percent: 10, Max: diskspace.Amount{Bytes: math.MaxInt64, Inodes: math.MaxInt64}}, 24 * time.Hour},
	{diskspace.Margin{Percent: 25, Max: diskspace.Amount{Bytes: 1 << 30, Inodes: 16384}}, youngAge},
	{diskspace.Margin{Percent: 12, Max: diskspace.Amount{Bytes: 256 << 20, Inodes: 2048}}, 0},
	{workMargin, 0},
}

// diskTrend knows when a disk last lost space.
type diskTrend struct {
	free diskspace.Amount
	fell time.Time
}

// steadyFor takes a measurement, and returns for how long the free space has held.
func (t *diskTrend) steadyFor(disk diskspace.Disk) time.Duration {
	margin := disk.Wants(fullMargin)
	slack := diskspace.Amount{Bytes: margin.Bytes / steadyShare, Inodes: margin.Inodes / steadyShare}
	if t.fell.IsZero() || !disk.Free.Plus(slack).Covers(t.free) {
		t.free, t.fell = disk.Free, time.Now()
	}
	t.free = diskspace.Amount{Bytes: max(t.free.Bytes, disk.Free.Bytes), Inodes: max(t.free.Inodes, disk.Free.Inodes)}
	return time.Since(t.fell)
}

// relieve removes what the disk needs the room of.
func (j *Janitor) relieve(ctx context.Context) {
	disk := j.runner.dir.disk()
	steady := j.trend.steadyFor(disk)
	paths, workOnly := j.relief(disk, steady >= steadyTime || steady >= steadyTimeIdle && j.runner.Live() == 0)
	if !workOnly {
		j.removeEach(ctx, slices.Values(paths))
		return
	}
	mounts := j.runner.dir.mounts(machine.MountPoints())
	for _, path := range paths {
		l, key := j.listed[path].Value.(*leftover), filepath.Base(path)
		j.mu.Lock()
		held := j.holders[path] > 0
		j.mu.Unlock()
		if !held && !holdsMount(path, mounts) && !j.runner.uses(key) {
			j.check(removeAll(j.runner.dir.work(key)))
			// The directory's own time dates it for the next agent.
			j.check(os.Chtimes(path, l.since, l.since))
			l.used = l.used.Minus(l.work)
		}
		l.work = diskspace.Amount{}
	}
}

// relief returns the old directories to remove for the sake of the disk. Output is small and
// explains a result, so if their working directories are enough, only those are to go.
func (j *Janitor) relief(disk diskspace.Disk, steady bool) (paths []string, workOnly bool) {
	for _, step := range reliefSteps {
		if disk.Has(step.margin) {
			continue
		}
		age := step.age
		if !steady {
			age = max(age, youngAge)
		}
		if paths := j.enough(disk.Lacks(step.margin), age, func(l *leftover) diskspace.Amount { return l.work }); len(paths) > 0 {
			return paths, true
		}
		if paths := j.enough(disk.Lacks(step.margin), age, func(l *leftover) diskspace.Amount { return l.used }); len(paths) > 0 {
			return paths, false
		}
	}
	return nil, false
}

// enough returns the oldest directories that together free what is lacking, less those that
// the others make needless. It returns none if all of them would not do: the space has then
// gone to something else, and their loss would gain nothing.
func (j *Janitor) enough(lacking diskspace.Amount, age time.Duration, gain func(*leftover) diskspace.Amount) (paths []string) {
	var oldest []*leftover
	var freed diskspace.Amount
	followed := j.runner.followedKeys()
	for e := j.outputs.Front(); e != nil && !freed.Covers(lacking); e = e.Next() {
		l := e.Value.(*leftover)
		if time.Since(l.since) < age {
			break
		}
		if followed[filepath.Base(l.path)] {
			continue
		}
		if l.used.Inodes == 0 {
			l.used, _ = diskspace.Used(l.path, time.Time{})
			l.work, _ = diskspace.Used(filepath.Join(l.path, "work"), time.Time{})
		}
		oldest = append(oldest, l)
		freed = freed.Plus(gain(l))
	}
	if !freed.Covers(lacking) {
		return nil
	}
	for _, l := range slices.Backward(oldest) {
		if without := freed.Minus(gain(l)); without.Covers(lacking) {
			freed = without
		} else {
			paths = append(paths, l.path)
		}
	}
	return paths
}
