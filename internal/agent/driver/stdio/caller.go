package stdio

import (
	"cmp"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// When a caller goes before the end of its input, the pipe stays open, since an end of file would pass half
// the input for all of it. A process that does not read goes on. One that has read all there is would wait
// for ever, and fails. An empty pipe that never had data does not show which kind it has, so it gets a probe.
//
// A silent caller may be only suspended or offline, and a process may read without needing more, as ffmpeg and
// mpirun do. So unless the caller has said that it leaves, none of this happens until the process is idle.

// idleTimeout is how long a process with a silent caller must do no work.
const idleTimeout = 10 * time.Minute

// probe is the byte that shows whether a process reads. It is ASCII's end of transmission, which ends no line or record.
const probe = "\x04"

const reasonSilent = "its caller has gone"

// caller is what an Input knows of its caller. The Input's mu guards it.
type caller struct {
	seen time.Time
	// left is why it said that it would send no more.
	left string
	// sequence is that of its latest signal or change of window.
	sequence int
	// probed means that the pipe has had the probe, and gets nothing more. absence is why.
	probed  bool
	absence string
	// failure is why the process cannot succeed.
	failure string
}

// Heard takes in what any request says of the caller. It reports whether the request has a signal to deliver.
func (in *Input) Heard(request protocol.SessionRequest) (signal bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.caller.seen = time.Now()
	if request.Leave != "" && in.caller.left == "" {
		in.caller.left = request.Leave
		in.changed.Fire()
	}
	if request.Sequence <= in.caller.sequence {
		return false
	}
	in.caller.sequence = request.Sequence
	if request.Resize != nil {
		in.resize(*request.Resize)
	}
	return request.Signal != ""
}

// Expired reports whether a caller that was last heard at some time counts as gone.
type Expired func(seen time.Time) bool

// absence says why the caller is gone, or returns "".
func (in *Input) absence(expired Expired) string {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.caller.left == "" && expired(in.caller.seen) {
		return reasonSilent
	}
	return cmp.Or(in.caller.left, in.caller.absence)
}

// AwaitAbsence says why the caller is gone, once it is. It returns "" if stop closes first.
func (in *Input) AwaitAbsence(expired Expired, stop <-chan struct{}) string {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		changed := in.changed.Next()
		if why := in.absence(expired); why != "" {
			return why
		}
		select {
		case <-changed:
		case <-tick.C:
		case <-stop:
			return ""
		}
	}
}

// Observe begins to observe a process. Its result reports whether that has done any work since.
type Observe func() (worked func() bool)

// Watch calls kill if an open Input's process cannot go on for want of its caller. A terminal is
// hung up first, a grace before. Watch returns by the time that the Input is closed.
func (in *Input) Watch(expired Expired, observe Observe, grace time.Duration, kill func()) {
	for !in.isClosed() {
		why := in.AwaitAbsence(expired, in.closed)
		switch {
		case why == "":
			return
		case in.HangUp(why):
			if in.sleep(grace) {
				kill()
			}
			return
		case in.mayGoOn(expired, observe):
		case in.starved(why):
			kill()
			return
		default:
			in.sleep(longestPause)
		}
	}
}

// mayGoOn reports whether a silent caller returns, or the process does work, within idleTimeout.
func (in *Input) mayGoOn(expired Expired, observe Observe) bool {
	before := in.currentCaller()
	if before.left != "" || before.probed {
		return false
	}
	worked := observe()
	timeout := time.After(idleTimeout)
	for timedOut := false; ; {
		changed := in.changed.Next()
		if in.currentCaller() != before || in.isClosed() {
			return true
		}
		if timedOut {
			return !expired(before.seen) || worked()
		}
		select {
		case <-changed:
		case <-timeout:
			timedOut = true
		}
	}
}

func (in *Input) currentCaller() caller {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.caller
}

// sleep reports false if the Input is closed meanwhile.
func (in *Input) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-in.closed:
		return false
	}
}

// starved reports whether the process has read all that an absent caller sent.
func (in *Input) starved(why string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.isClosed():
		return false
	case in.caller.probed:
		in.checkProbe()
	case in.eof || len(in.pending) > 0 || in.unread() > 0:
	case in.written > 0:
		in.caller.failure = incomplete(why)
	default:
		in.caller.probed = true
		in.caller.absence = why
		control(in.writer, func(fd int) { _, _ = syscall.Write(fd, []byte(probe)) })
	}
	return in.caller.failure != ""
}

// checkProbe fails a process that has read the probe. The caller holds mu.
func (in *Input) checkProbe() {
	if in.caller.probed && in.unread() == 0 {
		in.caller.failure = incomplete(in.caller.absence)
	}
}

func incomplete(why string) string { return "it reads its standard input, which is incomplete: " + why }
