package process

import (
	"cmp"
	"context"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/process/oom"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/platform/wakeup"
)

func (p *instance) Signal(s driver.Signal) {
	if s == driver.Kill {
		p.killOnce.Do(func() { close(p.kill) })
		p.abortStarts()
	} else {
		wakeup.Poke(p.stop)
	}
}

func (p *instance) Wait() driver.Result {
	cause, exit := p.await()
	hostOOM, warning := p.driver.oomKills.Finish(p.pid, cause == driver.Exited, exit)
	p.result.Cause = cause
	p.result.ExitCode, p.result.Reason = exit.Describe()
	if cause == driver.Exited {
		p.checkSandbox()
		p.checkContainer()
		p.checkLateScripts()
	}
	p.result.OutOfMemory = cmp.Or(oom.Reason(p.cgroup), hostOOM)
	p.result.Warning = warning
	// A program may well recover from a fork that fails.
	if p.result.ExitCode != 0 || cause == driver.TimedOut {
		p.result.Warning = driver.JoinReasons(warning, p.cgroup.RefusedForks())
	}
	p.release()
	return p.result
}

// checkLateScripts fails an attempt that ran a broken script, which a shell does without failing.
func (p *instance) checkLateScripts() {
	if len(p.lateScripts) == 0 {
		return
	}
	logFailure(p.look(func() error {
		if fault := p.lateScripts.Check(); fault != nil {
			p.result.ExitCode = cmp.Or(p.result.ExitCode, fault.Code)
			p.result.Reason = driver.JoinReasons(p.result.Reason, fault.Reason)
		}
		return nil
	}))
}

// await returns once the main process and its whole process group are gone.
func (p *instance) await() (driver.Cause, proc.Exit) {
	timeout := make(chan struct{})
	if p.Timeout > 0 {
		timer := time.AfterFunc(p.Timeout, func() { close(timeout) })
		defer timer.Stop()
	}
	var cause driver.Cause
	select {
	case exit := <-p.exited:
		p.endExecs()
		defer killGroup(p.pid)
		if !p.Task {
			return driver.Exited, exit
		}
		return p.finishBackground(timeout), exit
	case <-p.kill:
		defer p.endExecs()
		return driver.Killed, p.killAll()
	case <-p.stop:
		cause = driver.Stopped
	case <-timeout:
		cause = driver.TimedOut
	}
	p.endExecs()
	if len(p.exited) > 0 && p.Task {
		// The main process had exited first, so the rules for background processes apply.
		defer killGroup(p.pid)
		if cause == driver.Stopped {
			wakeup.Poke(p.stop)
		}
		return p.finishBackground(timeout), <-p.exited
	}
	if len(p.exited) > 0 && len(p.liveProcesses()) == 0 {
		// It had finished by itself, and there is nothing to stop.
		return driver.Exited, <-p.exited
	}

	// A program with a stop signal of its own stops its children itself.
	signal := p.stopSignal()
	if signal == syscall.SIGTERM {
		p.terminateAll()
	} else {
		signalAll([]int{p.pid}, signal)
	}
	grace, cancel := p.beginGrace(p.KillGrace)
	defer cancel()
	select {
	case exit := <-p.exited:
		if signal != syscall.SIGTERM {
			p.terminateAll()
		}
		// A wrapping shell dies at once, but the program under it may be saving its work.
		p.awaitRest(grace)
		return cause, exit
	case <-grace.Done():
		return cause, p.killAll()
	}
}

func (p *instance) terminateAll() { signalAll(append(p.detached(), -p.pid), syscall.SIGTERM) }

// beginGrace returns a context that ends when the processes are to be killed.
func (p *instance) beginGrace(length time.Duration) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithTimeout(context.Background(), length)
	go func() {
		select {
		case <-p.kill:
			cancel()
		case <-grace.Done():
		}
	}()
	return grace, cancel
}

func signalAll(targets []int, signal syscall.Signal) {
	for _, target := range targets {
		_ = syscall.Kill(target, signal)
		// A suspended process acts on a signal only when it runs again.
		_ = syscall.Kill(target, syscall.SIGCONT)
	}
}

// awaitRest gives the processes other than the main one their grace, and kills them then.
func (p *instance) awaitRest(grace context.Context) {
	if !awaitGroup(p.pid, 0, grace.Done()) {
		killGroup(p.pid)
	}
	if !poll(grace.Done(), func(time.Duration) bool { return len(p.detached()) == 0 }) {
		p.killDetached()
	}
}

func (p *instance) killDetached() {
	for _, pid := range p.detached() {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// killAll is for a main process that has not been seen to exit.
func (p *instance) killAll() proc.Exit {
	// The main process is named too, since it may have moved to another group.
	_ = syscall.Kill(p.pid, syscall.SIGKILL)
	_ = syscall.Kill(-p.pid, syscall.SIGKILL)
	p.killDetached()
	status := <-p.exited
	killGroup(p.pid)
	return status
}
