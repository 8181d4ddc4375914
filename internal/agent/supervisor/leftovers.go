package supervisor

import (
	"fmt"
	"slices"
	"syscall"
	"time"
)

// Leftovers are the processes of a task that outlive its main one. Some are finishing its work,
// as the tee in "exec > >(tee log)" is. Companions, such as a server or a monitoring loop that ran
// beside the main process, never end. Any activity extends the wait for leftovers, up to a limit,
// and to wait on a timer is activity.
// At that limit, heavy work by a companion fails the task, and so does any activity of the rest.
const (
	// maxLeftoverIdle bounds the time after which quiet leftovers are idle, which is otherwise the kill grace.
	maxLeftoverIdle = 10 * time.Second
	// companionTime is how long a process must have run beside the main one to be its companion.
	// A script that forgets to wait for its work exits much sooner after starting it.
	companionTime = 500 * time.Millisecond
	// idleSamples is how many samples are taken in that time, and limitSamples in the whole wait.
	idleSamples  = 5
	limitSamples = 3 * idleSamples
)

// leftoverEnd says how a wait for leftovers ended.
type leftoverEnd int

const (
	leftoversGone leftoverEnd = iota
	leftoversIdle
	leftoversServers
	leftoversLight
	leftoversBusy
	leftoversTimedOut
	// leftoversStopped means that the attempt was told to stop.
	leftoversStopped
)

// leftoverNotes has the ends that leave the task its exit code.
var leftoverNotes = map[leftoverEnd]string{
	leftoversIdle:    "stopped the idle processes that the command left behind",
	leftoversServers: "stopped the servers that the command left behind",
	leftoversLight:   "stopped the servers or monitors that the command left behind",
}

// others lists the attempt's live processes, which include the main one until it exits.
func (p *process) others() (pids []int) {
	if p.cgroup != nil {
		return p.cgroup.Processes()
	}
	// A process can leave the group between the two searches, but not join it.
	if syscall.Kill(-p.pid, 0) == nil {
		for _, member := range members(p.pid) {
			if member.alive() {
				pids = append(pids, member.pid)
			}
		}
	}
	return append(pids, p.detached()...)
}

// leftoverWait is the state of the wait for one task's leftovers.
type leftoverWait struct {
	process  *process
	attempt  *attempt
	timeout  <-chan struct{}
	interval time.Duration
	// companionBirth is companionTime before the main process's exit, as a process's birth.
	companionBirth uint64
	// samples spans the latest idleSamples intervals, oldest first.
	samples []activity
	// quiet counts the latest intervals in which nothing happened.
	quiet int
	// stopAsked is when the attempt was told to stop, or zero.
	stopAsked time.Time
}

// finishLeftovers returns once a task whose main process has exited has no others. If they had to
// be stopped, p.leftovers says so, and p.cutOff whether they were at work.
func (p *process) finishLeftovers(spec Spec, a *attempt, timeout <-chan struct{}) Outcome {
	began := time.Now()
	w := leftoverWait{process: p, attempt: a, timeout: timeout, interval: min(spec.KillGrace, maxLeftoverIdle) / idleSamples}
	if lead := began.Sub(p.started) - companionTime; lead > 0 {
		w.companionBirth = p.birth + uint64(lead/birthUnit)
	}
	end := w.await()
	if note := leftoverNotes[end]; note != "" {
		p.leftovers = note + ": " + w.latest().programs()
		// A filter cannot finish while another process holds its input open.
		pids := p.others()
		sources := slices.DeleteFunc(slices.Clone(pids), func(pid int) bool { return inspectWork(pid).input != "" })
		if len(sources) > 0 && len(sources) < len(pids) {
			terminate(sources)
			end = w.await()
		}
	}
	if end == leftoversBusy {
		p.cutOff = true
		p.leftovers = fmt.Sprintf("its background processes (%s) were still at work %s after the command had exited, and were stopped; have the command wait for them, or kill them",
			w.latest().programs(), time.Since(began).Round(100*time.Millisecond))
	}
	if end != leftoversGone {
		if !w.stopAsked.IsZero() {
			spec.KillGrace -= time.Since(w.stopAsked)
		}
		grace, cancel := p.beginGrace(spec, a)
		defer cancel()
		p.awaitRest(grace)
	}
	if end == leftoversTimedOut {
		return TimedOut
	}
	if end == leftoversStopped {
		return Stopped
	}
	if w.stopAsked.IsZero() {
		w.awaitDaemons(began)
	}
	return Exited
}

func (w *leftoverWait) await() leftoverEnd {
	// The first sample leaves a process that was just forked the time to load its program.
	due := time.Now().Add(w.interval / 8)
	left := limitSamples
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		pids := w.process.others()
		if len(pids) == 0 {
			return leftoversGone
		}
		if time.Now().After(due) {
			due = time.Now().Add(w.interval)
			w.sample(pids)
			if end, over := w.verdict(left <= 0); over {
				return end
			}
			// The time that they wait for a follower is not theirs.
			if !w.latest().stalled {
				left--
			}
		}
		select {
		case <-time.After(min(pause, time.Until(due))):
		case <-w.attempt.stop:
			// Quiet leftovers may use the grace to prove idle, so that finished work is not run again.
			if w.stopAsked.IsZero() {
				w.stopAsked = time.Now()
			}
		case w.process.killedFor = <-w.attempt.kill:
			w.attempt.killFor(w.process.killedFor)
			return leftoversStopped
		case <-w.timeout:
			return w.atTimeout()
		}
	}
}

func (w *leftoverWait) latest() activity { return w.samples[len(w.samples)-1] }

func (w *leftoverWait) sample(pids []int) {
	now := sampleActivity(pids, w.attempt.output, w.companionBirth)
	if len(w.samples) > 0 && now.quietSince(w.latest()) {
		w.quiet++
	} else {
		w.quiet = 0
	}
	w.samples = append(w.samples[max(0, len(w.samples)-idleSamples):], now)
}

// verdict says whether the latest sample ends the wait.
func (w *leftoverWait) verdict(atLimit bool) (_ leftoverEnd, over bool) {
	if len(w.samples) < 2 {
		return 0, false
	}
	now, oldest := w.latest(), w.samples[0]
	stopping := !w.stopAsked.IsZero()
	switch {
	case w.quiet >= idleSamples:
		return leftoversIdle, true
	case (stopping || len(w.samples) > idleSamples && !now.asleep()) && now.restingServersSince(oldest):
		return leftoversServers, true
	case stopping && (w.quiet == 0 || atLimit):
		return leftoversStopped, true
	case !atLimit || now.stalled:
		return 0, false
	case now.atWorkSince(oldest):
		return leftoversBusy, true
	}
	return leftoversLight, true
}

// atTimeout spares the task only if its leftovers are servers at rest. Any others might have finished in the rest of the wait.
func (w *leftoverWait) atTimeout() leftoverEnd {
	pids := w.process.others()
	if len(pids) == 0 {
		return leftoversGone
	}
	w.sample(pids)
	if len(w.samples) > 1 && w.latest().restingServersSince(w.samples[0]) {
		return leftoversServers
	}
	return leftoversTimedOut
}
