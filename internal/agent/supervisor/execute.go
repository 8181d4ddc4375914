package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
)

const (
	// exitIncomplete replaces exit code 0 for a task whose work was cut short. Tools such as
	// env and timeout keep the same code for failures of their own.
	exitIncomplete = 125
	// exitKilled is the code of a process that died of SIGKILL.
	exitKilled = 137

	reasonFilled = "killed for filling the disk"
)

// execute takes an attempt through its life, and returns its last record.
func (s *server) execute(a *attempt, spec Spec) record {
	defer a.input.Close()
	quota, err := s.quotaOf(spec)
	if err != nil {
		return s.newRecord(spec).unstarted(err)
	}
	launched := s.launches.begin(spec)
	instance, r := s.launch(a, spec)
	launched()
	if instance == nil {
		return r
	}
	if spec.isTask() {
		s.disk.Watch(spec.Key, a.temp.Load().Path(), r.Started, instance.Writes, func() { a.kill(reasonFilled) })
	}
	finishQuota := s.enforce(quota, a, spec, instance)
	if a.input != nil {
		go a.input.Watch(s.sessions.expired, instance.Observe, spec.KillGrace, func() { a.kill(reasonNoCaller) })
	}
	s.storeAndNotify(a, r)

	result := instance.Wait()
	r.RunTime = time.Since(r.Started)
	r.Handle = instance.Handle()

	overQuota := finishQuota()
	var filledDisk string
	if spec.isTask() {
		s.unmountInputs(spec)
		// This may free the room that the last of the output needs.
		filledDisk = s.disk.Finish(spec.Key)
		a.output.Drain()
	}
	var noInput string
	r.Caller = a.caller
	r.Consumed, noInput = a.input.Close()
	instance.Close()
	// A replica's log stays open for its next process.
	if spec.isTask() {
		r.Printed, _ = a.output.Progress()
		if err := a.output.Close(); err != nil {
			r.OutputError = err.Error()
		}
		r.Silent = a.output.Silent()
	}

	r.setResult(result, spec.Timeout, a.killReason())
	switch {
	case overQuota != "" || filledDisk != "":
		r.fail(exitIncomplete, driver.JoinReasons(overQuota, filledDisk))
	case noInput != "":
		r.fail(exitIncomplete, noInput)
	case result.Incomplete:
		r.fail(exitIncomplete, "")
	case *r.ExitCode != 0 && r.Outcome == Exited && s.disk.FullSince(r.Started):
		r.Reason = driver.JoinReasons(r.Reason, "the host's disk was full while it ran")
	}
	return r
}

func (s *server) newRecord(spec Spec) record {
	r := record{Status: Status{Key: spec.Key, Note: spec.Tag.Note}, Boot: s.boot, Revision: revision, Supervisor: s.id}
	if spec.User != nil && spec.User.Personal {
		r.Submitter = spec.User
	}
	return r
}

// launch prepares and starts an attempt. If it returns no instance, the record says why.
func (s *server) launch(a *attempt, spec Spec) (driver.Instance, record) {
	r := s.newRecord(spec)
	request := driver.Attempt{Spec: spec.Spec, Input: a.input, Output: a.output, Task: spec.isTask()}
	if spec.isTask() {
		err := s.claim(spec)
		if errors.Is(err, fs.ErrExist) {
			return nil, s.earlierResult(spec.Key)
		}
		if err != nil {
			return nil, r.unstarted(err)
		}
		request.Dir = s.dir.Work(spec.Key)
	}
	// The directory of a container that runs is the container's to give away.
	if joinsContainer := spec.Image != "" && spec.Root == nil; !joinsContainer {
		if err := s.dir.MakeWorkDir(request.Dir, spec.User); err != nil {
			return nil, r.unstarted(err)
		}
	}
	request.Home = request.Dir
	if spec.Root != nil {
		request.Layers = s.dir.ContainerLayers(spec.Key, request.Home)
		request.Scratch = s.dir.Container(spec.Key)
	}
	request.Beside = s.instanceOf(spec.Beside)
	request.Dir = cmp.Or(spec.Workdir, request.Dir)
	if err := s.provideTempDir(a, spec, &request); err != nil {
		return nil, r.unstarted(err)
	}
	instance, err := s.driver.Prepare(request)
	if err != nil {
		return nil, r.unstarted(err)
	}
	r.Handle = instance.Handle()
	r = s.startPrepared(a, spec, instance, r)
	if r.Over() {
		instance.Close()
		s.unmountInputs(spec)
		return nil, r
	}
	return instance, r
}

// instanceOf returns nil unless the attempt has been started by this supervisor.
func (s *server) instanceOf(key string) driver.Instance {
	a := s.find(key)
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.instance
}

// claim makes a task's directory, or takes the one in which the agent has staged its inputs.
func (s *server) claim(spec Spec) error {
	if len(spec.Inputs) > 0 {
		return s.dir.ClaimStaged(spec.Key)
	}
	return s.dir.Claim(spec.Key)
}

func (s *server) unmountInputs(spec Spec) {
	if len(spec.Inputs) > 0 {
		s.unmount(spec.Key)
	}
}

func (s *server) unmount(key string) {
	if err := s.dir.UnmountInputs(key); err != nil {
		log.Printf("unmount the inputs of %s: %v", key, err)
	}
}

// startPrepared returns the record of an attempt that runs, or of one that has ended without starting.
func (s *server) startPrepared(a *attempt, spec Spec, instance driver.Instance, r record) record {
	// Nothing may run without a record, or after a crash the attempt would seem never to have run.
	err := s.dir.RetryIfRemoved(func() (err error) {
		if !spec.isTask() {
			return r.appendTo(s.dir.Record(spec.Key))
		}
		a.record, err = createRecord(s.dir, r)
		return err
	})
	if err == nil && len(spec.Inputs) > 0 && spec.Root == nil {
		err = s.dir.MountInputs(spec.Key)
	}
	if err != nil {
		return r.unstarted(err)
	}
	if !a.bind(instance) {
		return r.stoppedEarly()
	}
	r.Started = time.Now()
	r.PID, err = instance.Start()
	if err != nil && a.killReason() != "" {
		return r.stoppedEarly()
	}
	if err != nil {
		return r.unstarted(err)
	}
	r.Handle = instance.Handle()
	return r
}

// earlierResult is the answer to the start of a key that has run before.
func (s *server) earlierResult(key string) record {
	r := readRecord(s.dir.Result(key), key)
	if !r.Over() {
		return r.lost("the attempt was started before, and its result was not kept")
	}
	return r
}

func (r record) stoppedEarly() record {
	r.Started = time.Time{}
	r.Ended = time.Now()
	r.Outcome = Stopped
	r.Reason = "stopped before it started"
	return r
}

func (r record) unstarted(err error) record {
	r.Started = time.Time{}
	r.Ended = time.Now()
	if bad, ok := errors.AsType[*driver.CommandError](err); ok {
		r.Outcome = Exited
		r.ExitCode = &bad.Code
		r.Reason = bad.Reason
	} else {
		r.Outcome = HostFault
		r.Reason = "the host could not start it: " + err.Error()
	}
	return r
}

// setResult ends the record with a driver's result.
func (r *record) setResult(result driver.Result, timeout time.Duration, killReason string) {
	var reason string
	switch {
	case result.Cause == driver.TimedOut:
		r.Outcome = TimedOut
		reason = fmt.Sprintf("timed out after %s", timeout)
	case result.Cause == driver.Killed && slices.Contains([]string{reasonFilled, reasonOverQuota, reasonNoCaller}, killReason):
		// The host is not at fault, so the task fails rather than being placed again. Whoever killed it gives the reason.
		r.Outcome = Exited
	case result.Cause == driver.Killed:
		r.Outcome = Stopped
		reason = killReason
	case result.Cause == driver.Stopped:
		r.Outcome = Stopped
		reason = "stopped"
	default:
		r.Outcome = Exited
		reason = driver.JoinReasons(result.Reason, result.Background)
	}
	r.Ended = time.Now()
	r.ExitCode = new(result.ExitCode)
	r.Reason = driver.JoinReasons(reason, result.Warning)
	if result.OutOfMemory != "" {
		// An attempt that lost a process has an incomplete result, whatever its main process says.
		r.Reason = cmp.Or(r.Reason, "the main process exited with code 0")
		r.fail(exitKilled, result.OutOfMemory)
	}
}

// fail replaces exit code 0 with another, and puts a cause in front of the reason.
func (r *record) fail(code int, cause string) {
	r.ExitCode = new(cmp.Or(*r.ExitCode, code))
	r.Reason = driver.JoinReasons(cause, r.Reason)
}
