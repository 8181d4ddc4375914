package supervisor

import (
	"os"
	"path/filepath"
	"time"
)

// Without a cgroup, a daemon is out of the supervisor's reach, and may outlive its task. If it holds
// the task's stdout or stderr, what it prints is the task's output. So the task waits for the pipes
// to close, as long as it would for any leftovers, and what is printed later is reported as missing.

const (
	noteDaemon = "a daemon that the command started still holds its stdout or stderr, and what it prints from now on is not kept"
	cutDaemon  = "a daemon that the command started went on printing after the task had ended"

	// lateFile, in an attempt's directory, means that its output lacks what a daemon printed.
	lateFile = "late-output"

	// minDaemonWait is for processes that hold the pipes only while they die or load a program.
	minDaemonWait = time.Second
	// discardPause keeps a daemon that floods its pipe from occupying the supervisor.
	discardPause = 10 * time.Millisecond
)

// awaitDaemons returns once no process holds the task's pipes, or the wait that began at the main process's exit is over.
// It stops no process, so the task keeps its result.
func (w *leftoverWait) awaitDaemons(began time.Time) {
	p, output := w.process, w.attempt.output
	if !p.pipes.held() {
		return
	}
	left := max(limitSamples*w.interval-time.Since(began), minDaemonWait)
	seen, _ := output.progress()
	var lastPrinted time.Time
	for pause := time.Millisecond; left > 0; pause = min(2*pause, longestPause) {
		select {
		case <-time.After(pause):
		case <-w.attempt.stop:
			left = 0
		case <-w.timeout:
			left = 0
		case reason := <-w.attempt.kill:
			w.attempt.killFor(reason)
			left = 0
		}
		if !p.pipes.held() {
			return
		}
		printed, stalled := output.progress()
		if printed != seen || stalled {
			seen, lastPrinted = printed, time.Now()
		}
		// The time that it waits for a follower is not its own.
		if !stalled {
			left -= pause
		}
	}
	p.leftovers = JoinReasons(p.leftovers, noteDaemon)
	// Followers end with the task, and could not be told later.
	if time.Since(lastPrinted) < idleSamples*w.interval {
		markLateOutput(output.dir())
	}
}

// discardLateOutput reads the pipe of a task that has ended, so that its daemon does not die of SIGPIPE.
func discardLateOutput(pipe *os.File, dir string) {
	defer pipe.Close()
	buf := make([]byte, bufferSize)
	for first := true; ; first = false {
		if _, err := pipe.Read(buf); err != nil {
			return
		}
		if first {
			markLateOutput(dir)
		}
		time.Sleep(discardPause)
	}
}

// markLateOutput ignores failure, since the directory may have been removed with its output.
func markLateOutput(dir string) {
	_ = os.WriteFile(filepath.Join(dir, lateFile), nil, 0o600)
}

// lateOutput says why the output in an attempt's directory lacks its end, or returns "".
func lateOutput(dir string) string {
	if _, err := os.Lstat(filepath.Join(dir, lateFile)); err != nil {
		return ""
	}
	return cutDaemon
}
