package runner

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/diskspace"
	"github.com/billet-sched/billet/internal/machine"
)

const (
	guardEvery = 200 * time.Millisecond
	// blameWindow is how far back the guard looks to see what has filled the disk.
	blameWindow = time.Minute

	reasonFilled = "killed for filling the disk"
)

// diskGuard finds the task that has filled the disk with files. That is the one that wrote
// most within blameWindow, provided that tasks' directories account for at least half of
// what the disk lost in that time. So no task fails for what another program wrote.
type diskGuard struct {
	dir layout

	mu sync.Mutex
	// tasks has the key of each running attempt that has a directory of its own.
	tasks map[*attempt]string
	// peaks has the most that was free in this half of blameWindow, and in the one before.
	peaks    [2]diskspace.Amount
	halfFrom time.Time
	lastFull time.Time

	// judging is held while directories are measured or removed, and guards the rest.
	judging sync.Mutex
	// culprit is the attempt that is being ended, and verdict its reason.
	culprit *attempt
	verdict string
}

func newDiskGuard(dir layout) *diskGuard {
	g := &diskGuard{dir: dir, tasks: map[*attempt]string{}}
	g.measure()
	return g
}

// run kills the task that keeps the disk full, for as long as the supervisor lives.
func (g *diskGuard) run() {
	for wasFull := false; ; time.Sleep(guardEvery) {
		full := !g.measure().Has(fullMargin)
		// The first look gives the agent's Janitor time to make room.
		if full && wasFull {
			began := time.Now()
			g.judging.Lock()
			g.judge()
			g.judging.Unlock()
			// Measuring directories takes at most a fifth of the time.
			time.Sleep(4 * time.Since(began))
		}
		wasFull = full
	}
}

func (g *diskGuard) measure() diskspace.Disk {
	disk := g.dir.disk()
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.halfFrom) > blameWindow/2 {
		g.peaks = [2]diskspace.Amount{{}, g.peaks[0]}
		g.halfFrom = time.Now()
	}
	g.peaks[0] = larger(g.peaks[0], disk.Free)
	if !disk.Has(fullMargin) {
		g.lastFull = time.Now()
	}
	return disk
}

func larger(a, b diskspace.Amount) diskspace.Amount {
	return diskspace.Amount{Bytes: max(a.Bytes, b.Bytes), Inodes: max(a.Inodes, b.Inodes)}
}

func (g *diskGuard) watch(a *attempt, key string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tasks[a] = key
}

// fullSince reports whether the disk has been seen full since a time.
func (g *diskGuard) fullSince(t time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lastFull.After(t)
}

// judge names and kills a culprit, if the disk is full and there is none yet. The caller holds judging.
func (g *diskGuard) judge() {
	disk := g.measure()
	if g.culprit != nil || disk.Has(fullMargin) {
		return
	}
	ofInodes := disk.Lacks(fullMargin).Bytes == 0
	scarce := func(a diskspace.Amount) int64 {
		if ofInodes {
			return a.Inodes
		}
		return a.Bytes
	}
	g.mu.Lock()
	peak := scarce(larger(g.peaks[0], g.peaks[1]))
	tasks := maps.Clone(g.tasks)
	g.mu.Unlock()
	margin := scarce(disk.Wants(fullMargin))
	if peak < margin {
		// It was full before the window began.
		return
	}

	var top *attempt
	var topUse diskspace.Amount
	var most, sum int64
	for a, key := range tasks {
		all, recent := diskspace.Used(g.dir.work(key), time.Now().Add(-blameWindow))
		sum += scarce(recent)
		if scarce(recent) > most {
			top, topUse, most = a, all, scarce(recent)
		}
	}
	lost := peak - scarce(disk.Free)
	if top == nil || 2*sum < lost || scarce(topUse) < margin {
		return
	}
	g.culprit = top
	g.verdict = fmt.Sprintf("it filled the host's disk with %d MiB of files", topUse.Bytes>>20)
	if ofInodes {
		g.verdict = fmt.Sprintf("it used up the inodes of the host's disk with %d files", topUse.Inodes)
	}
	top.killFor(reasonFilled)
}

// finish is for an attempt whose processes are gone. If it filled the disk, finish removes
// its files and returns the reason for which it fails.
func (g *diskGuard) finish(a *attempt, key string) (verdict string) {
	full := !g.measure().Has(fullMargin)
	g.judging.Lock()
	defer g.judging.Unlock()
	if full {
		g.judge()
	}
	g.mu.Lock()
	delete(g.tasks, a)
	g.mu.Unlock()
	if g.culprit != a {
		return ""
	}
	g.culprit = nil
	work := g.dir.work(key)
	if holdsMount(work, g.dir.mounts(machine.MountPoints())) || removeAll(work) != nil {
		return g.verdict
	}
	return g.verdict + ", which were removed"
}
