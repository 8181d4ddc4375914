package workdir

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

// A young directory holds results that their owner has had no time to fetch. It is evicted only once
// the disk has stopped filling. Otherwise a task that fills the disk would use up the freed room
// too, before the Guard stopped it.
const (
	youngAge = 10 * time.Minute
	// steadyTime is how long the free space must have held, or steadyTimeIdle if nothing runs.
	steadyTime     = 10 * time.Second
	steadyTimeIdle = time.Second
	// steadyShare divides diskspace.FullMargin to give the loss that still counts as steady.
	steadyShare = 64
)

// evictionSteps says how old a directory must be for a Cleaner to remove it before its
// Retention is over, while the disk has less than a margin free.
var evictionSteps = []struct {
	margin diskspace.Margin
	age    time.Duration
}{
	{diskspace.Margin{
		Percent: 10,
		Max:     diskspace.Amount{Bytes: math.MaxInt64, Inodes: math.MaxInt64},
	}, 24 * time.Hour},
	{diskspace.Margin{Percent: 25, Max: diskspace.Amount{Bytes: 1 << 30, Inodes: 16384}}, youngAge},
	{diskspace.Margin{Percent: 12, Max: diskspace.Amount{Bytes: 256 << 20, Inodes: 2048}}, 0},
	{diskspace.WorkMargin(), 0},
}

// diskTrend knows when a disk last lost space.
type diskTrend struct {
	free diskspace.Amount
	fell time.Time
}

// steadyFor takes a measurement, and returns for how long the free space has held.
func (t *diskTrend) steadyFor(disk diskspace.Disk) time.Duration {
	margin := disk.Wants(diskspace.FullMargin())
	slack := diskspace.Amount{Bytes: margin.Bytes / steadyShare, Inodes: margin.Inodes / steadyShare}
	if t.fell.IsZero() || !disk.Free.Plus(slack).Covers(t.free) {
		t.free = disk.Free
		t.fell = time.Now()
	}
	t.free = diskspace.Amount{
		Bytes:  max(t.free.Bytes, disk.Free.Bytes),
		Inodes: max(t.free.Inodes, disk.Free.Inodes),
	}
	return time.Since(t.fell)
}

// MakeRoom has the next eviction treat the disk as if it had less free, for inputs that did not fit.
func (c *Cleaner) MakeRoom(room diskspace.Amount) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wanted = diskspace.Amount{Bytes: max(c.wanted.Bytes, room.Bytes), Inodes: max(c.wanted.Inodes, room.Inodes)}
}

func (c *Cleaner) takeWanted() (wanted diskspace.Amount) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted, c.wanted = c.wanted, wanted
	return wanted
}

// evict empties the cache and removes directories early if the disk is short.
func (c *Cleaner) evict(ctx context.Context) {
	disk := c.dir.Disk()
	if c.FreeCache != nil && !disk.Has(diskspace.CacheMargin()) {
		c.FreeCache(disk.Lacks(diskspace.CacheMargin()))
		disk = c.dir.Disk()
	}
	steadyFor := c.trend.steadyFor(disk)
	// The result may be negative, so that all of the room is lacking.
	wanted := c.takeWanted()
	disk.Free.Bytes -= wanted.Bytes
	disk.Free.Inodes -= wanted.Inodes
	steady := steadyFor >= steadyTime || steadyFor >= steadyTimeIdle && c.attempts.Live() == 0
	paths, workOnly := c.chooseEvictions(disk, steady)
	if !workOnly {
		c.removeEach(ctx, slices.Values(paths))
		return
	}
	mounts := c.dir.mounts(machine.MountPoints())
	for _, path := range paths {
		old := c.listed[path].Value.(*candidate)
		key := filepath.Base(path)
		if !c.isPinned(path) && !holdsMount(path, mounts) && !c.attempts.InUse(key) {
			c.warnUnlessGone(RemoveAll(c.dir.Work(key)))
			// The directory's own time dates it for the next agent.
			c.warnUnlessGone(os.Chtimes(path, old.since, old.since))
			old.used = old.used.Minus(old.work)
		}
		old.work = diskspace.Amount{}
	}
}

// chooseEvictions returns the old directories to remove for the sake of the disk. Output is small and
// explains a result, so if their working directories are enough, only those are to go.
func (c *Cleaner) chooseEvictions(disk diskspace.Disk, steady bool) (paths []string, workOnly bool) {
	workSize := func(old *candidate) diskspace.Amount { return old.work }
	wholeSize := func(old *candidate) diskspace.Amount { return old.used }
	for _, step := range evictionSteps {
		if disk.Has(step.margin) {
			continue
		}
		age := step.age
		if !steady {
			age = max(age, youngAge)
		}
		if paths := c.oldestToFree(disk.Lacks(step.margin), age, workSize); len(paths) > 0 {
			return paths, true
		}
		if paths := c.oldestToFree(disk.Lacks(step.margin), age, wholeSize); len(paths) > 0 {
			return paths, false
		}
	}
	return nil, false
}

// sizeFunc says how much removing a candidate, or a part of it, would free.
type sizeFunc func(*candidate) diskspace.Amount

// oldestToFree returns the oldest directories that together free what is lacking, less those that
// the others make needless. It returns none if all of them would not do: the space has then
// gone to something else, and removing them would not help.
func (c *Cleaner) oldestToFree(lacking diskspace.Amount, age time.Duration, gain sizeFunc) (paths []string) {
	var oldest []*candidate
	var freed diskspace.Amount
	followed := c.attempts.Followed()
	for e := c.outputs.Front(); e != nil && !freed.Covers(lacking); e = e.Next() {
		old := e.Value.(*candidate)
		if time.Since(old.since) < age {
			break
		}
		if followed[filepath.Base(old.path)] {
			continue
		}
		if old.used.Inodes == 0 {
			old.used, _ = diskspace.Used(old.path, time.Time{})
			old.work, _ = diskspace.Used(filepath.Join(old.path, "work"), time.Time{})
		}
		oldest = append(oldest, old)
		freed = freed.Plus(gain(old))
	}
	if !freed.Covers(lacking) {
		return nil
	}
	for _, old := range slices.Backward(oldest) {
		if without := freed.Minus(gain(old)); without.Covers(lacking) {
			freed = without
		} else {
			paths = append(paths, old.path)
		}
	}
	return paths
}
