package process

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// A task's background processes are those that outlive its main one. Some are finishing its work, as
// the tee in "exec > >(tee log)" is. Others are sidecars, which never end: servers, monitors,
// watchdogs and endless loops. The driver samples them, and applies these rules:
//
//   - If they exit, the task keeps its result.
//   - If they are idle for a while, they are stopped, and the task keeps its result.
//   - Any activity extends the wait, up to a limit. Waiting on a timer counts as activity.
//   - At the limit they are stopped. The task then fails if a sidecar was doing heavy work, or
//     if any other process was doing anything at all.
//   - Servers that write nothing and do no heavy work count as idle. They keep the task's result even
//     at a timeout or a stop, so that finished work is not run again.
//
// A process is a sidecar by what it is, never by how long it has run. One that is not recognised is at work.

const (
	// Background processes are idle once they have been quiet for the kill grace, or for maxIdleTime if that is less.
	maxIdleTime = 10 * time.Second
	// idleSamples is how many samples are taken in that time, and limitSamples in the whole wait.
	idleSamples  = 5
	limitSamples = 3 * idleSamples
)

// backgroundEnd says how a wait for background processes ended.
type backgroundEnd int

const (
	backgroundGone     backgroundEnd = iota // They have all exited.
	backgroundIdle                          // They have done nothing for a while.
	backgroundServers                       // They are all idle servers.
	backgroundLight                         // At the limit, only sidecars were active, and lightly.
	backgroundBusy                          // At the limit, they were still at work.
	backgroundTimedOut                      // The attempt's timeout came.
	backgroundStopped                       // The attempt was told to stop.
	backgroundKilled                        // The attempt was killed.
)

// backgroundWait is the state of the wait for one task's background processes.
type backgroundWait struct {
	instance *instance
	timeout  <-chan struct{}
	interval time.Duration
	// samples spans the latest idleSamples intervals, oldest first.
	samples []activity
	// quiet counts the latest intervals in which nothing happened.
	quiet int
	// stopAsked is when the attempt was told to stop, or zero.
	stopAsked time.Time
}

// finishBackground returns once a task whose main process has exited has no others.
// If they had to be stopped, it says so in p.result.
func (p *instance) finishBackground(timeout <-chan struct{}) driver.Cause {
	began := time.Now()
	w := backgroundWait{instance: p, timeout: timeout, interval: min(p.KillGrace, maxIdleTime) / idleSamples}
	end := w.await()
	if note := end.stoppedNote(); note != "" {
		p.result.Background = note + ": " + w.latest().programs()
		if p.terminatePipelineHeads() {
			end = w.await()
		}
	}
	if end == backgroundBusy {
		p.result.Incomplete = true
		p.result.Background = fmt.Sprintf(
			"its background processes (%s) were still at work %s after the command had exited, "+
				"and were stopped; have the command wait for them, or kill them",
			w.latest().programs(), time.Since(began).Round(100*time.Millisecond))
	}
	if end != backgroundGone {
		graceLeft := p.KillGrace
		if !w.stopAsked.IsZero() {
			graceLeft -= time.Since(w.stopAsked)
		}
		p.terminateAll()
		grace, cancel := p.beginGrace(graceLeft)
		defer cancel()
		p.awaitRest(grace)
	}
	switch {
	case end == backgroundTimedOut:
		return driver.TimedOut
	case end == backgroundStopped:
		return driver.Stopped
	case end == backgroundKilled:
		return driver.Killed
	case w.stopAsked.IsZero():
		w.awaitDaemons(began)
	}
	return driver.Exited
}

// terminatePipelineHeads stops the processes that read no pipe, if there are others that do, and
// reports whether it did. A filter cannot finish while another process holds its input open.
func (p *instance) terminatePipelineHeads() bool {
	pids := p.liveProcesses()
	heads := slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return proc.Sample(pid).Input != "" })
	if len(heads) == 0 || len(heads) == len(pids) {
		return false
	}
	signalAll(heads, syscall.SIGTERM)
	return true
}

func (w *backgroundWait) await() backgroundEnd {
	// The first sample leaves a process that was just forked the time to load its program.
	due := time.Now().Add(w.interval / 8)
	left := limitSamples
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		pids := w.instance.liveProcesses()
		if len(pids) == 0 {
			return backgroundGone
		}
		if time.Now().After(due) {
			due = time.Now().Add(w.interval)
			if !w.sample(pids) && w.stopAsked.IsZero() {
				continue
			}
			if end, over := w.decide(left <= 0); over {
				return end
			}
			// Time spent waiting for a follower does not count.
			if !w.latest().stalled {
				left--
			}
		}
		select {
		case <-time.After(min(pause, time.Until(due))):
		case <-w.instance.stop:
			// Go on sampling during the grace. If they prove idle, the task keeps its result and is not run again.
			if w.stopAsked.IsZero() {
				w.stopAsked = time.Now()
			}
		case <-w.instance.kill:
			return backgroundKilled
		case <-w.timeout:
			return w.atTimeout()
		}
	}
}

// latest returns the latest sample, or an empty one.
func (w *backgroundWait) latest() activity {
	if len(w.samples) == 0 {
		return activity{}
	}
	return w.samples[len(w.samples)-1]
}

// sample takes a sample, and reports whether it counts. One that finds a process starved of CPU
// says nothing of what that would have done.
func (w *backgroundWait) sample(pids []int) bool {
	now := sampleActivity(pids, w.instance.Output, w.instance.classify, w.latest())
	if now.starvedSince(w.latest()) {
		w.quiet = 0
		return false
	}
	if len(w.samples) > 0 && now.quietSince(w.latest()) {
		w.quiet++
	} else {
		w.quiet = 0
	}
	w.samples = append(w.samples[max(0, len(w.samples)-idleSamples):], now)
	return true
}

// decide says whether the latest sample ends the wait.
func (w *backgroundWait) decide(atLimit bool) (_ backgroundEnd, over bool) {
	if len(w.samples) < 2 {
		return 0, false
	}
	now := w.latest()
	oldest := w.samples[0]
	stopping := !w.stopAsked.IsZero()
	// A server that sleeps may have work to do afterwards.
	longEnough := len(w.samples) > idleSamples && !now.asleep()
	switch {
	case w.quiet >= idleSamples:
		return backgroundIdle, true
	case (stopping || longEnough) && now.idleServersSince(oldest):
		return backgroundServers, true
	case stopping && (w.quiet == 0 || atLimit):
		return backgroundStopped, true
	case !atLimit || now.stalled:
		return 0, false
	case now.atWorkSince(oldest):
		return backgroundBusy, true
	}
	return backgroundLight, true
}

// atTimeout lets the task keep its result only if all that remains is idle servers.
// Any other process might have finished its work in the rest of the wait.
func (w *backgroundWait) atTimeout() backgroundEnd {
	pids := w.instance.liveProcesses()
	if len(pids) == 0 {
		return backgroundGone
	}
	if w.sample(pids) && len(w.samples) > 1 && w.latest().idleServersSince(w.samples[0]) {
		return backgroundServers
	}
	return backgroundTimedOut
}

// stoppedNote describes the ends at which processes are stopped but the task keeps its exit code.
func (e backgroundEnd) stoppedNote() string {
	switch e {
	case backgroundIdle:
		return "stopped the idle processes that the command left behind"
	case backgroundServers:
		return "stopped the servers that the command left behind"
	case backgroundLight:
		return "stopped the servers or monitors that the command left behind"
	default:
		return ""
	}
}
