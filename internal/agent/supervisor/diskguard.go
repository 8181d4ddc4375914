package supervisor

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

const (
	guardEvery = 200 * time.Millisecond
	// baselineLife is how long a baseline stays while the disk is between blameMargin and workMargin.
	baselineLife = 10 * time.Second

	reasonFilled = "killed for filling the disk"
)

// diskGuard finds the task that has filled the disk with files. That is the one that has grown
// most since the disk last had room, provided that the tasks' growth accounts for at least half
// of what the disk has lost. So no task fails for its size, or for what another program wrote.
type diskGuard struct {
	dir layout

	mu sync.Mutex
	// tasks has each running attempt that has a directory of its own.
	tasks    map[*attempt]*diskUser
	baseline diskBaseline
	lastFull time.Time

	// judging is held while a culprit is sought or its files are removed, and guards the rest.
	judging sync.Mutex
	// culprit is the attempt that is being ended, and verdict its reason.
	culprit *attempt
	verdict string
	// inWork means that it filled the disk through its working directory.
	inWork bool
}

// diskBaseline is the moment from which growth is counted.
type diskBaseline struct {
	at   time.Time
	free diskspace.Amount
	// uses is empty if the disk had sampleMargin free.
	uses map[*diskUser]diskUse
}

func newDiskGuard(dir layout) *diskGuard {
	g := &diskGuard{dir: dir, tasks: map[*attempt]*diskUser{}}
	g.sample()
	return g
}

// run kills the task that keeps the disk full, for as long as the supervisor lives.
func (g *diskGuard) run() {
	var nextSample time.Time
	for wasFull := false; ; time.Sleep(guardEvery) {
		began := time.Now()
		full := !g.measure().Has(fullMargin)
		switch {
		// The first look gives the agent's Janitor time to make room.
		case full && wasFull:
			g.judging.Lock()
			g.judge()
			g.judging.Unlock()
			// Judging takes at most a fifth of the time, and sampling a fiftieth.
			time.Sleep(4 * time.Since(began))
		case began.After(nextSample):
			g.sample()
			nextSample = began.Add(50 * time.Since(began))
		}
		wasFull = full
	}
}

func (g *diskGuard) measure() diskspace.Disk {
	disk := g.dir.disk()
	if !disk.Has(fullMargin) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.lastFull = time.Now()
	}
	return disk
}

func (g *diskGuard) state() (map[*attempt]*diskUser, diskBaseline) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.tasks), g.baseline
}

// sample measures the tasks if the disk could soon be full, and moves the baseline if it has room.
func (g *diskGuard) sample() {
	next := diskBaseline{at: time.Now(), uses: map[*diskUser]diskUse{}}
	tasks, base := g.state()
	if !g.dir.disk().Has(sampleMargin) {
		for _, u := range tasks {
			next.uses[u] = u.measure(next.at)
		}
	}
	disk := g.dir.disk()
	next.free = disk.Free
	outdated := time.Since(base.at) > baselineLife || disk.Free.Covers(base.free)
	if disk.Has(blameMargin) || disk.Has(workMargin) && outdated {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.baseline = next
	}
}

func (g *diskGuard) watch(a *attempt, key string, p *process, started time.Time) *diskUser {
	u := &diskUser{work: g.dir.work(key), process: p, started: started}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tasks[a] = u
	return u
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
	tasks, base := g.state()
	if g.culprit != nil || disk.Has(fullMargin) || base.at.IsZero() {
		return
	}
	ofInodes := disk.Lacks(fullMargin).Bytes == 0
	scarce := func(a diskspace.Amount) int64 {
		if ofInodes {
			return a.Inodes
		}
		return a.Bytes
	}

	var top *attempt
	var topGrowth diskGrowth
	var most, sum int64
	for a, u := range tasks {
		growth := u.growth(base)
		grown := scarce(growth.inside.Plus(growth.outside))
		sum += grown
		if grown > most {
			top, topGrowth, most = a, growth, grown
		}
	}
	lost := scarce(base.free.Minus(disk.Free))
	if top == nil || 2*sum < lost || scarce(topGrowth.held) < scarce(disk.Wants(fullMargin)) {
		return
	}
	g.culprit, g.inWork = top, scarce(topGrowth.inside) >= scarce(topGrowth.outside)
	g.verdict = fmt.Sprintf("it filled the host's disk with %d MiB of files", topGrowth.held.Bytes>>20)
	switch {
	case ofInodes:
		g.verdict = fmt.Sprintf("it used up the inodes of the host's disk with %d files", topGrowth.held.Inodes)
	case !g.inWork:
		g.verdict += ", such as " + topGrowth.largest.path
	}
	top.killFor(reasonFilled)
}

// finish is for an attempt whose processes are gone. If it filled the disk, finish returns the
// reason for which it fails, and removes its working directory if that is where the room went.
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
	if !g.inWork || holdsMount(work, g.dir.mounts(machine.MountPoints())) || removeAll(work) != nil {
		return g.verdict
	}
	return g.verdict + ", which were removed"
}
