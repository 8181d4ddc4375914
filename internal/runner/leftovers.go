package runner

import (
	"fmt"
	"slices"
	"syscall"
	"time"
)

// Leftovers are the processes of a task that outlive its main one. Some are finishing its work,
// as the tee in "exec > >(tee log)" is. Others, such as a server that a script has started, never
// end. So they are waited for until they have been idle for a while, or have had their time.
const (
	// maxLeftoverIdle bounds that while, which is otherwise the kill grace.
	maxLeftoverIdle = 10 * time.Second
	// leftoverIdles is their whole time, as a multiple of it.
	leftoverIdles = 3
	// busyPercent is the share of a core that counts as work.
	busyPercent = 10
)

// leftoverEnd says how a wait for leftovers ended.
type leftoverEnd int

const (
	leftoversGone leftoverEnd = iota
	leftoversIdle
	leftoversBusy
	// leftoversStopped means that the attempt was told to stop.
	leftoversStopped
)

// others lists the attempt's live processes, once the main one has exited.
func (p *process) others() (pids []int) {
	if p.cgroup != nil {
		return p.cgroup.Processes()
	}
	// The search reads all of /proc, which the usual empty group is spared.
	if syscall.Kill(-p.pid, 0) != nil {
		return nil
	}
	for _, member := range members(p.pid) {
		if member.alive() {
			pids = append(pids, member.pid)
		}
	}
	return pids
}

// finishLeftovers returns once a task whose main process has exited has no others. If they had to
// be stopped, p.leftovers says so, and p.cutOff whether they were at work.
func (p *process) finishLeftovers(spec Spec, a *attempt, timeout <-chan struct{}) Outcome {
	began := time.Now()
	idle := min(spec.KillGrace, maxLeftoverIdle)
	end := p.awaitLeftovers(a, idle, timeout)
	if end == leftoversGone {
		return Exited
	}
	pids := p.others()
	if end == leftoversIdle {
		p.leftovers = "stopped the idle processes that the command left behind"
		// A filter cannot finish while an idle process holds its input open.
		sources := slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return inspectWork(pid).piped })
		if len(sources) > 0 && len(sources) < len(pids) {
			terminate(sources)
			end = p.awaitLeftovers(a, idle, timeout)
		}
	}
	if end == leftoversBusy {
		p.cutOff = true
		p.leftovers = fmt.Sprintf("its background processes were still at work %s after the command had exited, and were stopped; have the command wait for them, or kill them",
			time.Since(began).Round(100*time.Millisecond))
	}
	if end != leftoversGone {
		grace, cancel := p.beginGrace(spec, a)
		defer cancel()
		p.awaitRest(grace)
	}
	if end == leftoversStopped {
		return Stopped
	}
	return Exited
}

func (p *process) awaitLeftovers(a *attempt, idle time.Duration, timeout <-chan struct{}) leftoverEnd {
	printed, _ := a.output.progress()
	meter := workMeter{printed: printed, window: idle / 4}
	began := time.Now()
	var worked time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		pids := p.others()
		if len(pids) == 0 {
			return leftoversGone
		}
		printed, stalled := a.output.progress()
		if stalled {
			// The time that they wait for a follower is not theirs.
			began = began.Add(pause)
		}
		if meter.busy(pids, printed) || stalled {
			worked = time.Now()
		}
		switch {
		case time.Since(began) >= idle && time.Since(worked) >= idle:
			return leftoversIdle
		case time.Since(began) >= leftoverIdles*idle:
			return leftoversBusy
		}
		select {
		case <-time.After(pause):
		case <-a.stop:
			return leftoversStopped
		case p.killedFor = <-a.kill:
			a.killFor(p.killedFor)
			return leftoversStopped
		case <-timeout:
			if time.Since(worked) > meter.window {
				return leftoversIdle
			}
			return leftoversBusy
		}
	}
}

// work is what the kernel shows of one process's activity.
type work struct {
	// cpu includes the children that it has waited for.
	cpu time.Duration
	// piped means that its standard input is a pipe, and unread that there is data in it.
	piped, unread bool
}

// workMeter tells whether processes are at work: printing, behind with their input, or computing.
type workMeter struct {
	printed Offsets
	// cpu is the processes' time when the current window began.
	cpu    time.Duration
	from   time.Time
	window time.Duration
}

func (m *workMeter) busy(pids []int, printed Offsets) bool {
	busy := printed != m.printed
	m.printed = printed
	var cpu time.Duration
	for _, pid := range pids {
		w := inspectWork(pid)
		cpu += w.cpu
		busy = busy || w.unread
	}
	if elapsed := time.Since(m.from); elapsed >= m.window {
		busy = busy || !m.from.IsZero() && cpu-m.cpu >= elapsed/100*busyPercent
		m.cpu, m.from = cpu, time.Now()
	}
	return busy
}
