package process

import "github.com/billet-sched/billet/internal/agent/driver/process/proc"

// orphanWatch keeps the statuses of the orphans that are reaped while it is open. It is for
// a process that becomes the supervisor's child, and may end, before its id is known.
type orphanWatch struct {
	reaper *reaper
	// ended is guarded by the reaper's starting.
	ended map[int]proc.Exit
}

func (r *reaper) watchOrphans() *orphanWatch {
	w := &orphanWatch{reaper: r, ended: map[int]proc.Exit{}}
	r.starting.Lock()
	defer r.starting.Unlock()
	r.watches[w] = true
	return w
}

// await returns the channel for the status of a process that was started after the watch began.
func (w *orphanWatch) await(pid int) <-chan proc.Exit {
	w.reaper.starting.Lock()
	defer w.reaper.starting.Unlock()
	exited := make(chan proc.Exit, 1)
	if exit, ok := w.ended[pid]; ok {
		exited <- exit
	} else {
		w.reaper.waiting.Store(pid, exited)
	}
	return exited
}

func (w *orphanWatch) stop() {
	w.reaper.starting.Lock()
	defer w.reaper.starting.Unlock()
	delete(w.reaper.watches, w)
}
