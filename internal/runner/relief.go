package runner

import (
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/diskspace"
)

// reliefSteps says how old a directory must be for a Janitor to remove it before its
// Retention is over, while the disk has less than a margin free.
var reliefSteps = []struct {
	margin diskspace.Margin
	age    time.Duration
}{
	{diskspace.Margin{Percent: 10, Max: diskspace.Amount{Bytes: math.MaxInt64, Inodes: math.MaxInt64}}, 24 * time.Hour},
	{diskspace.Margin{Percent: 25, Max: diskspace.Amount{Bytes: 1 << 30, Inodes: 16384}}, 10 * time.Minute},
	{diskspace.Margin{Percent: 12, Max: diskspace.Amount{Bytes: 256 << 20, Inodes: 2048}}, 0},
	{workMargin, 0},
}

// relief returns the old directories to remove for the sake of the disk.
func (j *Janitor) relief(disk diskspace.Disk) []string {
	for _, step := range reliefSteps {
		if disk.Has(step.margin) {
			continue
		}
		if paths := j.enough(disk.Lacks(step.margin), step.age); len(paths) > 0 {
			return paths
		}
	}
	return nil
}

// enough returns the oldest directories that together free what is lacking, less those that
// the others make needless. It returns none if all of them would not do: the space has then
// gone to something else, and their loss would gain nothing.
func (j *Janitor) enough(lacking diskspace.Amount, age time.Duration) (paths []string) {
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
		}
		oldest = append(oldest, l)
		freed = freed.Plus(l.used)
	}
	if !freed.Covers(lacking) {
		return nil
	}
	for _, l := range slices.Backward(oldest) {
		if without := freed.Minus(l.used); without.Covers(lacking) {
			freed = without
		} else {
			paths = append(paths, l.path)
		}
	}
	return paths
}
