package runner

import (
	"maps"
	"sync"
	"time"

	"github.com/billet-sched/billet/internal/cgroup"
)

// Where attempts have no memory cgroup of their own, as in a container, the kernel counts
// its kills for the supervisor's cgroup, and does not say whom it killed. Attempts rank
// above everything else there, so the victim is one of their processes. It is taken to be
// the largest that died between two looks.

const (
	oomWatchInterval = 200 * time.Millisecond
	// minVictimSize keeps a small process that merely ended from being taken for the victim.
	minVictimSize = 8 << 20
)

// oomWatcher attributes those kills to attempts. It is safe for concurrent use.
type oomWatcher struct {
	mu sync.Mutex
	// home is the supervisor's cgroup, and kills its count at the last look.
	home  *cgroup.Home
	kills uint64
	// victims has the process group of each watched attempt, and whether it has lost a process.
	victims map[int]bool
	// sizes has the watched attempts' processes as last seen, by their ids.
	sizes   map[int]processSize
	looking bool
}

type processSize struct {
	group int
	bytes int64
}

// watch begins to watch an attempt, unless its cgroup, which may be nil, counts kills itself.
func (w *oomWatcher) watch(pid int, group *cgroup.Group) {
	if group != nil && group.CountsKills() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.home == nil {
		w.home, w.victims = new(cgroup.Own()), map[int]bool{}
	}
	if len(w.victims) == 0 {
		kills, ok := w.home.Kills()
		if !ok {
			return
		}
		w.kills = kills
	}
	w.victims[pid] = false
	if !w.looking {
		w.looking = true
		time.AfterFunc(oomWatchInterval, w.look)
	}
}

// finish ends the watch on an attempt that has ended. It returns a reason if the attempt lost a process.
func (w *oomWatcher) finish(pid int) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, watched := w.victims[pid]; !watched {
		return ""
	}
	w.attribute(pid)
	killed := w.victims[pid]
	delete(w.victims, pid)
	maps.DeleteFunc(w.sizes, func(_ int, size processSize) bool { return size.group == pid })
	if killed {
		return reasonHostOOM
	}
	return ""
}

func (w *oomWatcher) look() {
	w.mu.Lock()
	groups := maps.Clone(w.victims)
	w.mu.Unlock()
	// This comes before the count is read, so that no victim is forgotten before its kill is seen.
	sizes := measureGroups(groups)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.attribute(0)
	maps.DeleteFunc(sizes, func(_ int, size processSize) bool {
		_, watched := w.victims[size.group]
		return !watched
	})
	w.sizes = sizes
	w.looking = len(w.victims) > 0
	if w.looking {
		time.AfterFunc(oomWatchInterval, w.look)
	}
}

// attribute finds an attempt for each new kill. ended is one that has just ended, or 0.
func (w *oomWatcher) attribute(ended int) {
	kills, _ := w.home.Kills()
	if kills <= w.kills {
		return
	}
	unexplained := kills - w.kills
	w.kills = kills
	for ; unexplained > 0; unexplained-- {
		victim := w.largestDead()
		if victim == 0 {
			break
		}
		w.victims[w.sizes[victim].group] = true
		delete(w.sizes, victim)
	}
	if unexplained == 0 {
		return
	}
	// The victim grew and died between two looks.
	for group := range w.victims {
		if group == ended || len(w.victims) == 1 {
			w.victims[group] = true
		}
	}
}

// largestDead returns 0 if no process of minVictimSize or more has died.
func (w *oomWatcher) largestDead() (victim int) {
	largest := int64(minVictimSize)
	for pid, size := range w.sizes {
		if size.bytes >= largest && deadOrKilled(pid) {
			victim, largest = pid, size.bytes
		}
	}
	return victim
}
