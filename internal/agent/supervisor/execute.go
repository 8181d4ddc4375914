package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

// process is a started attempt.
type process struct {
	pid int
	// birth is zero if it ended before it could be inspected.
	birth   uint64
	started time.Time
	// identity has the variables by which its descendants are known without a cgroup.
	identity  []string
	reaper    *reaper
	exited    <-chan exit
	pipes     *pipes
	killedFor string
	// leftovers, unless empty, says that processes outlived the main one, and what became of them.
	// cutOff means that they were stopped at work.
	leftovers   string
	cutOff      bool
	stopRanking func()
	// cgroup is nil if it has none.
	cgroup *cgroup.Group
}

// exitUnsound replaces exit code 0 for a task whose result cannot be trusted. Tools such as
// env and timeout keep the same code for failures of their own.
const exitUnsound = 125

// execute takes an attempt through its life, and returns its last record.
func (s *supervisor) execute(a *attempt, spec Spec) record {
	s.launching <- struct{}{}
	p, r := s.launch(a, spec)
	<-s.launching
	if p == nil {
		return r
	}
	task := spec.Dir == ""
	var user *diskUser
	if task {
		user = s.disk.watch(a, spec.Key, p, r.Started)
	}
	s.publish(a, r)

	outcome, status := p.await(spec, a)
	hostOOM, oomNote := s.cgroups.kills.finish(p.pid, outcome, status)
	oom := cmp.Or(oomReason(p.cgroup), hostOOM)
	if task {
		user.exited.Store(true)
	}
	p.release()
	r.RunTime = time.Since(r.Started)
	code, reason := describeExit(status)
	switch {
	case outcome == TimedOut:
		reason = fmt.Sprintf("timed out after %s", spec.Timeout)
	case p.killedFor == reasonFilled:
		outcome, reason = Exited, ""
	case outcome == Stopped:
		reason = cmp.Or(p.killedFor, "stopped")
	default:
		reason = JoinReasons(reason, p.leftovers)
	}

	// A shared log stays open for the next attempt.
	var filled string
	if task {
		filled = s.disk.finish(a, spec.Key)
		a.output.drain()
	}
	for _, pipe := range p.pipes.finish() {
		if task {
			go discardLateOutput(pipe, a.output.dir())
		} else {
			_ = pipe.Close()
		}
	}
	if task {
		r.Printed, _ = a.output.progress()
		if err := a.output.close(); err != nil {
			r.OutputError = err.Error()
		}
	}

	code, reason = failForOOM(oom, code, JoinReasons(reason, oomNote))
	switch {
	case filled != "":
		code, reason = cmp.Or(code, exitUnsound), JoinReasons(filled, reason)
	case p.cutOff:
		code = cmp.Or(code, exitUnsound)
	case code != 0 && outcome == Exited && s.disk.fullSince(r.Started):
		reason = JoinReasons(reason, "the host's disk was full while it ran")
	}
	r.Outcome, r.Ended, r.ExitCode, r.Reason, r.Cgroups = outcome, time.Now(), &code, reason, nil
	return r
}

// JoinReasons makes one reason of two, either of which may be empty.
func JoinReasons(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "; " + second
}

// release returns once the cgroup, and so every detached child, is gone.
func (p *process) release() {
	if p.stopRanking != nil {
		p.stopRanking()
	}
	if p.cgroup != nil {
		logFailure(p.cgroup.Release())
	}
}

// launch starts the attempt's process. If it returns none, the record says why.
func (s *supervisor) launch(a *attempt, spec Spec) (started *process, r record) {
	r = record{Status: Status{Key: spec.Key, Note: spec.Tag.Note}, Boot: s.boot, Session: os.Getpid(), Revision: revision}

	var err error
	ownDir := spec.Dir == ""
	if ownDir {
		err = s.dir.claim(spec.Key)
		spec.Dir = s.dir.work(spec.Key)
	}
	if errors.Is(err, fs.ErrExist) {
		earlier := readRecord(s.dir.result(spec.Key), spec.Key)
		if !earlier.Over() {
			earlier = earlier.lost("the attempt was started before, and its result was not kept")
		}
		return nil, earlier
	}
	if err == nil {
		err = s.dir.makeWorkDir(spec.Dir, spec.User)
	}
	p := &process{identity: identityOf(spec.Env), reaper: s.reaper}
	if err == nil {
		p.cgroup, err = s.cgroups.acquire(spec.Limits)
	}
	if p.cgroup != nil {
		r.Cgroups = p.cgroup.Dirs()
	}
	defer func() {
		if started == nil {
			p.release()
		}
	}()
	// No process may exist without a record, or its attempt would seem never to have run.
	if err == nil {
		err = s.dir.restoring(func() (err error) {
			if !ownDir {
				return r.appendTo(s.dir.record(spec.Key))
			}
			a.record, err = s.dir.createRecord(r)
			return err
		})
	}
	if err != nil {
		return nil, r.unstarted(err)
	}
	if len(a.stop)+len(a.kill) > 0 {
		r.Outcome, r.Ended, r.Reason = Stopped, time.Now(), "stopped before it started"
		return nil, r
	}

	r.Started = time.Now()
	if err := s.spawn(p, spec, a.output); err != nil {
		return nil, r.unstarted(err)
	}
	r.PID = p.pid
	if info, ok := inspect(p.pid); ok {
		r.Birth = info.birth
	}
	p.birth, p.started = r.Birth, time.Now()
	return p, r
}

func (r record) unstarted(err error) record {
	r.Started, r.Ended = time.Time{}, time.Now()
	if bad, ok := errors.AsType[*commandError](err); ok {
		r.Outcome, r.ExitCode, r.Reason = Exited, &bad.code, bad.reason
	} else {
		r.Outcome, r.Reason = HostFault, "the host could not start it: "+err.Error()
	}
	return r
}

func (s *supervisor) spawn(p *process, spec Spec, output *outputLog) error {
	paths, err := findProgram(spec)
	if err != nil {
		return err
	}

	// A supervisor's own standard input is /dev/null.
	files := []uintptr{uintptr(syscall.Stdin)}
	var writers [2]*os.File
	if p.pipes, writers, err = openPipes(output); err != nil {
		return err
	}
	for _, w := range writers {
		// Should the start fail, closing this end is also what ends the copying.
		defer w.Close()
		if spec.User != nil {
			// Only a pipe's owner can open it again, as a script does with /dev/stderr.
			_ = w.Chown(spec.User.UID, spec.User.GID)
		}
		// Fd leaves the pipe in blocking mode, which is what programs expect.
		files = append(files, w.Fd())
	}

	attr := &syscall.ProcAttr{Dir: spec.Dir, Env: spec.Env, Files: files, Sys: taskAttributes()}
	attr.Sys.Credential = spec.User.credential()
	fork := func() {
		for _, path := range paths {
			if p.pid, p.exited, err = s.reaper.start(path, spec.Command, attr); !errors.Is(err, syscall.EACCES) {
				return
			}
		}
	}
	if p.cgroup == nil {
		fork()
	} else if err := p.cgroup.Enter(attr.Sys, fork); err != nil {
		return fmt.Errorf("enter a cgroup: %w", err)
	}
	if err != nil {
		return startError(spec.Command[0], err, attr, p.cgroup)
	}
	p.stopRanking = rankForOOM(p.pid, p.cgroup, spec)
	s.cgroups.kills.watch(p.pid, p.cgroup)
	return nil
}

// await returns once the process and its whole process group are gone. Only a process that
// was sent no signal has Exited: what one does after SIGTERM is no result, whatever its code.
func (p *process) await(spec Spec, a *attempt) (Outcome, exit) {
	timeout := make(chan struct{})
	if spec.Timeout > 0 {
		timer := time.AfterFunc(spec.Timeout, func() { close(timeout) })
		defer timer.Stop()
	}
	var outcome Outcome
	select {
	case status := <-p.exited:
		return p.afterExit(spec, a, timeout), status
	case p.killedFor = <-a.kill:
		return Stopped, p.kill()
	case <-a.stop:
		outcome = Stopped
	case <-timeout:
		outcome = TimedOut
	}
	if len(p.exited) > 0 && len(p.others()) == 0 {
		// It had finished by itself, and there is nothing to stop.
		return Exited, <-p.exited
	}

	grace, cancel := p.beginGrace(spec, a)
	defer cancel()
	select {
	case status := <-p.exited:
		// A wrapping shell dies at once, but the program under it may be saving its work.
		p.awaitRest(grace)
		return outcome, status
	case <-grace.Done():
		return outcome, p.kill()
	}
}

// afterExit ends the processes that have outlived the main one. A replica's go at once, since
// its successor must not run beside them.
func (p *process) afterExit(spec Spec, a *attempt, timeout <-chan struct{}) Outcome {
	defer killGroup(p.pid)
	if spec.Dir != "" {
		return Exited
	}
	return p.finishLeftovers(spec, a, timeout)
}

// beginGrace sends SIGTERM to all the processes. The result ends when they are to be killed.
func (p *process) beginGrace(spec Spec, a *attempt) (context.Context, context.CancelFunc) {
	terminate(append(p.detached(), -p.pid))
	grace, cancel := context.WithTimeout(context.Background(), spec.KillGrace)
	go func() {
		select {
		case <-a.kill:
			cancel()
		case <-grace.Done():
		}
	}()
	return grace, cancel
}

func terminate(targets []int) {
	for _, target := range targets {
		_ = syscall.Kill(target, syscall.SIGTERM)
		// A suspended process acts on SIGTERM only when it runs again.
		_ = syscall.Kill(target, syscall.SIGCONT)
	}
}

// awaitRest gives the processes other than the main one their grace, and kills them then.
func (p *process) awaitRest(grace context.Context) {
	if !awaitGroup(p.pid, 0, grace.Done()) {
		killGroup(p.pid)
	}
	if !poll(grace.Done(), func(time.Duration) bool { return len(p.detached()) == 0 }) {
		p.killDetached()
	}
}

func (p *process) killDetached() {
	for _, pid := range p.detached() {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// kill is for a main process that has not been seen to exit.
func (p *process) kill() exit {
	// The main process is named too, since it may have moved to another group.
	_ = syscall.Kill(p.pid, syscall.SIGKILL)
	_ = syscall.Kill(-p.pid, syscall.SIGKILL)
	p.killDetached()
	status := <-p.exited
	killGroup(p.pid)
	return status
}

func describeExit(status exit) (code int, reason string) {
	switch {
	case status.Signaled():
		name := unix.SignalName(status.Signal())
		if name == "" {
			name = fmt.Sprintf("signal %d", status.Signal())
		}
		return 128 + int(status.Signal()), "killed by " + name
	case status.ExitStatus() != 0:
		return status.ExitStatus(), fmt.Sprintf("exited with code %d", status.ExitStatus())
	}
	return 0, ""
}
