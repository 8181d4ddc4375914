package workdir

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

const (
	guardEvery = 200 * time.Millisecond
	// baselineLife is how long a baseline stays while the disk is between the blame and work margins.
	baselineLife = 10 * time.Second
)

// Guard finds the task that has filled the disk with files. That is the one that has grown
// most since the disk last had room, provided that the tasks' growth accounts for at least half
// of what the disk has lost. So no task fails for its size, or for what another program wrote.
type Guard struct {
	dir Layout

	mu sync.Mutex
	// tasks has each running attempt that has a directory of its own.
	tasks    map[string]*watchedTask
	baseline baseline
	lastFull time.Time

	// blaming is held while an offender is sought or its files are removed, and guards the rest.
	blaming sync.Mutex
	// offender is the key of the task that is being killed, if any, and reason says why.
	offender string
	reason   string
	// inWork means that it filled the disk through its working directory.
	inWork bool
}

// baseline is the moment from which growth is counted.
type baseline struct {
	at   time.Time
	free diskspace.Amount
	// uses is empty if the disk had diskspace.SampleMargin free.
	uses map[*watchedTask]usage
}

// NewGuard returns a Guard that watches no task yet.
func NewGuard(dir Layout) *Guard {
	g := &Guard{dir: dir, tasks: map[string]*watchedTask{}}
	g.sample()
	return g
}

// Run kills any task that keeps the disk full. It never returns.
func (g *Guard) Run() {
	var nextSample time.Time
	var pace samplePace
	for wasFull := false; ; time.Sleep(guardEvery) {
		began := time.Now()
		full := !g.measure().Has(diskspace.FullMargin())
		switch {
		// Waiting until it is seen full twice gives the agent's Cleaner time to make room.
		case full && wasFull:
			g.blaming.Lock()
			g.blame()
			g.blaming.Unlock()
			// Blaming takes at most a fifth of the time.
			time.Sleep(4 * time.Since(began))
		case began.After(nextSample):
			g.sample()
			nextSample = began.Add(pace.next(time.Since(began)))
		}
		wasFull = full
	}
}

// samplePace keeps sampling to about a fiftieth of the time.
type samplePace struct{ last time.Duration }

// next returns the time to the next sample. It goes by the faster of the last two, since on a busy
// host one may be slow only for want of a core, and a task could fill the disk unseen in a long pause.
func (p *samplePace) next(took time.Duration) time.Duration {
	cost := min(took, p.last)
	p.last = took
	return 50 * cost
}

// Watch adds a running task until Finish. temp is its temporary directory, or "".
// writes says what it is writing to, and kill must not block.
func (g *Guard) Watch(key, temp string, started time.Time, writes func() Writes, kill func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tasks[key] = &watchedTask{
		work: g.dir.Work(key), upper: g.dir.upper(key), container: g.dir.Container(key), temp: temp,
		started: started, writes: writes, kill: kill,
	}
}

func (g *Guard) measure() diskspace.Disk {
	disk := g.dir.Disk()
	if !disk.Has(diskspace.FullMargin()) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.lastFull = time.Now()
	}
	return disk
}

func (g *Guard) state() (map[string]*watchedTask, baseline) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.tasks), g.baseline
}

// sample measures the tasks if the disk could soon be full, and moves the baseline if it has room.
func (g *Guard) sample() {
	next := baseline{at: time.Now(), uses: map[*watchedTask]usage{}}
	tasks, base := g.state()
	if !g.dir.Disk().Has(diskspace.SampleMargin()) {
		for _, task := range tasks {
			next.uses[task] = task.measure(next.at)
		}
	}
	disk := g.dir.Disk()
	next.free = disk.Free
	outdated := time.Since(base.at) > baselineLife || disk.Free.Covers(base.free)
	if disk.Has(diskspace.BlameMargin()) || disk.Has(diskspace.WorkMargin()) && outdated {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.baseline = next
	}
}

// FullSince reports whether the disk has been seen full since a time.
func (g *Guard) FullSince(t time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lastFull.After(t)
}

// blame names and kills an offender, if the disk is full and there is none yet. The caller holds blaming.
func (g *Guard) blame() {
	disk := g.measure()
	tasks, base := g.state()
	if g.offender != "" || disk.Has(diskspace.FullMargin()) || base.at.IsZero() {
		return
	}
	ofInodes := disk.Lacks(diskspace.FullMargin()).Bytes == 0
	scarce := func(a diskspace.Amount) int64 {
		if ofInodes {
			return a.Inodes
		}
		return a.Bytes
	}

	var top string
	var topGrowth growth
	var most, sum int64
	for key, task := range tasks {
		added := task.growth(base)
		grown := scarce(added.inside.Plus(added.temp).Plus(added.outside))
		sum += grown
		if grown > most {
			top = key
			topGrowth = added
			most = grown
		}
	}
	lost := scarce(base.free.Minus(disk.Free))
	tasksToBlame := 2*sum >= lost
	largeEnough := scarce(topGrowth.total) >= scarce(disk.Wants(diskspace.FullMargin()))
	if top == "" || !tasksToBlame || !largeEnough {
		return
	}
	g.offender = top
	g.inWork = scarce(topGrowth.inside) >= scarce(topGrowth.temp.Plus(topGrowth.outside))
	g.reason = fmt.Sprintf("it filled the host's disk with %d MiB of files", topGrowth.total.Bytes>>20)
	switch {
	case ofInodes:
		g.reason = fmt.Sprintf("it used up the inodes of the host's disk with %d files", topGrowth.total.Inodes)
	case !g.inWork && topGrowth.temp.Bytes >= topGrowth.outside.Bytes:
		g.reason += " in its TMPDIR"
	case !g.inWork:
		g.reason += ", such as " + topGrowth.largest.path
	}
	tasks[top].kill()
}

// Finish is for an attempt whose processes are gone. If it filled the disk, Finish returns the
// reason for which it fails, and removes its working directory if that is where the room went.
func (g *Guard) Finish(key string) (reason string) {
	full := !g.measure().Has(diskspace.FullMargin())
	g.blaming.Lock()
	defer g.blaming.Unlock()
	if full {
		g.blame()
	}
	g.mu.Lock()
	delete(g.tasks, key)
	g.mu.Unlock()
	if g.offender != key {
		return ""
	}
	g.offender = ""
	work := g.dir.Work(key)
	if !g.inWork || g.dir.WorkHoldsMount(key) || errors.Join(RemoveAll(work), RemoveAll(g.dir.Container(key))) != nil {
		return g.reason
	}
	return g.reason + ", which were removed"
}
