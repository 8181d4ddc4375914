package runner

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
)

// process is a started attempt.
type process struct {
	pid       int
	exited    <-chan syscall.WaitStatus
	pipes     [2]*pipe
	killedFor string
}

// execute takes an attempt through its life, and returns its last record.
func (s *supervisor) execute(a *attempt, spec Spec) record {
	s.launching <- struct{}{}
	p, r := s.launch(a, spec)
	<-s.launching
	if p == nil {
		return r
	}
	s.publish(a, r)

	outcome, status := p.await(spec, a)
	for _, pipe := range p.pipes {
		pipe.finish()
	}
	// A shared log stays open for the next attempt.
	if spec.Dir == "" {
		if err := a.output.close(); err != nil {
			r.OutputError = err.Error()
		}
	}

	code, reason := describeExit(status)
	switch outcome {
	case TimedOut:
		reason = fmt.Sprintf("timed out after %s", spec.Timeout)
	case Stopped:
		reason = cmp.Or(p.killedFor, "stopped")
	default:
	}
	r.Outcome, r.Ended, r.ExitCode, r.Reason = outcome, time.Now(), &code, reason
	return r
}

// launch starts the attempt's process. If it returns none, the record says why.
func (s *supervisor) launch(a *attempt, spec Spec) (*process, record) {
	r := record{Status: Status{Key: spec.Key, Note: spec.Tag.Note}, Boot: s.boot, Session: os.Getpid()}

	var err error
	if spec.Dir == "" {
		// Creating the directory is the claim that keeps a key from running twice.
		err = os.Mkdir(s.dir.attempt(spec.Key), 0o700)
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
		err = os.MkdirAll(spec.Dir, 0o700)
	}
	if err == nil {
		// No process may exist without a record, or its attempt would seem never to have run.
		err = r.appendTo(s.dir.record(spec.Key))
	}
	if err != nil {
		return nil, r.unstarted(err)
	}
	if len(a.stop)+len(a.kill) > 0 {
		r.Outcome, r.Ended, r.Reason = Stopped, time.Now(), "stopped before it started"
		return nil, r
	}

	r.Started = time.Now()
	p, err := s.spawn(spec, a.output)
	if err != nil {
		return nil, r.unstarted(err)
	}
	r.PID = p.pid
	if info, ok := inspect(p.pid); ok {
		r.Birth = info.birth
	}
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

func (s *supervisor) spawn(spec Spec, output *outputLog) (*process, error) {
	path, err := lookPath(spec.Command[0], spec.Env, spec.Dir)
	if err != nil {
		return nil, err
	}

	p := &process{}
	// A supervisor's own standard input is /dev/null.
	files := []uintptr{uintptr(syscall.Stdin)}
	for stream := range p.pipes {
		r, w, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		// Should the start fail, closing this end is also what ends the copying.
		defer w.Close()
		// Fd puts the pipe in blocking mode, which is what programs expect.
		files = append(files, w.Fd())
		p.pipes[stream] = copyPipe(r, output, stream)
	}

	attr := &syscall.ProcAttr{Dir: spec.Dir, Env: spec.Env, Files: files, Sys: taskAttributes()}
	if p.pid, p.exited, err = s.reaper.start(path, spec.Command, attr); err != nil {
		return nil, execError(spec.Command[0], err)
	}
	return p, nil
}

// await returns once the process and its whole group are gone.
func (p *process) await(spec Spec, a *attempt) (Outcome, syscall.WaitStatus) {
	var timeout <-chan time.Time
	if spec.Timeout > 0 {
		timeout = time.After(spec.Timeout)
	}
	var outcome Outcome
	select {
	case status := <-p.exited:
		killGroup(p.pid)
		return Exited, status
	case p.killedFor = <-a.kill:
		return Stopped, p.kill()
	case <-a.stop:
		outcome = Stopped
	case <-timeout:
		outcome = TimedOut
	}

	_ = syscall.Kill(-p.pid, syscall.SIGTERM)
	// A suspended process acts on SIGTERM only when it runs again.
	_ = syscall.Kill(-p.pid, syscall.SIGCONT)
	grace, cancel := context.WithTimeout(context.Background(), spec.KillGrace)
	defer cancel()
	go func() {
		select {
		case <-a.kill:
			cancel()
		case <-grace.Done():
		}
	}()
	select {
	case status := <-p.exited:
		// A wrapping shell dies at once, but the program under it may be saving its work.
		if !awaitGroup(p.pid, 0, grace.Done()) {
			killGroup(p.pid)
		}
		return outcome, status
	case <-grace.Done():
		return outcome, p.kill()
	}
}

// kill is for a main process that has not been seen to exit.
func (p *process) kill() syscall.WaitStatus {
	// The main process is named too, since it may have moved to another group.
	_ = syscall.Kill(p.pid, syscall.SIGKILL)
	_ = syscall.Kill(-p.pid, syscall.SIGKILL)
	status := <-p.exited
	killGroup(p.pid)
	return status
}

func describeExit(status syscall.WaitStatus) (code int, reason string) {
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
