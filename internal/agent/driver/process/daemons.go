package process

import (
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
)

// Without a cgroup, a daemon is out of the supervisor's reach, and may outlive its task. If it holds
// the task's stdout or stderr, what it prints is the task's output. So the task waits for the pipes
// to close, as long as it would for background processes, and what is printed later is reported as missing.

const noteDaemon = "a daemon that the command started still holds its stdout or stderr, and what it prints from now on is not kept"

// minDaemonWait is for processes that hold the pipes only while they die or load a program.
const minDaemonWait = time.Second

// awaitDaemons returns once no process holds the task's pipes, or the wait that began at the main
// process's exit is over. It stops no process, so the task keeps its result.
func (w *backgroundWait) awaitDaemons(began time.Time) {
	p := w.instance
	if !p.pipes.HasWriters() {
		return
	}
	left := max(limitSamples*w.interval-time.Since(began), minDaemonWait)
	seen, _ := p.Output.Progress()
	// silence is counted in pauses, as left is, so that a stall of the supervisor does not add to it.
	silence := idleSamples * w.interval
	for pause := time.Millisecond; left > 0; pause = min(2*pause, longestPause) {
		select {
		case <-time.After(pause):
		case <-p.stop:
			left = 0
		case <-w.timeout:
			left = 0
		case <-p.kill:
			left = 0
		}
		if !p.pipes.HasWriters() {
			return
		}
		printed, stalled := p.Output.Progress()
		silence += pause
		if printed != seen || stalled {
			seen = printed
			silence = 0
		}
		// Time spent waiting for a follower does not count.
		if !stalled {
			left -= pause
		}
	}
	p.result.Background = driver.JoinReasons(p.result.Background, noteDaemon)
	// Followers stop reading when the task ends, so mark the output now if the daemon is still printing.
	if silence < idleSamples*w.interval {
		p.Output.MarkLate()
	}
}
