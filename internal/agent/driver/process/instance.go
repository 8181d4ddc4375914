package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/container"
	"github.com/billet-sched/billet/internal/agent/driver/process/command"
	"github.com/billet-sched/billet/internal/agent/driver/process/oom"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/driver/stdio"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// instance implements driver.Instance.
type instance struct {
	driver.Attempt
	driver *Driver
	// cgroup is nil if it has none.
	cgroup *cgroup.Group
	// container is nil unless it has an image.
	container *container.Container
	// sandbox is nil if it runs in the host's namespaces.
	sandbox *sandbox.Member
	// identity has the variables by which its descendants are known without a cgroup.
	identity []string
	execs    execs

	// stop receives for each driver.Stop, and kill closes at the first driver.Kill.
	stop, kill chan struct{}
	killOnce   sync.Once
	// aborted closes once a container's runtime that is starting a process is no longer to be waited for.
	aborted   chan struct{}
	abortOnce sync.Once

	// Start sets these. pid is the id of the main process and of its group.
	pid int
	// innerPID is the id of a replica's main process in its sandbox.
	innerPID int
	// birth is zero if it ended before it could be inspected.
	birth       uint64
	exited      <-chan proc.Exit
	pipes       *output.Pipes
	stopRanking func()
	lateScripts command.LateScripts

	// released means that its process group and its cgroup may by now be another attempt's.
	released atomic.Bool
	// result is filled in during Wait.
	result driver.Result
}

func (p *instance) Handle() driver.Handle {
	h := driver.Handle{Session: os.Getpid(), Birth: p.birth}
	if p.leadsSession() {
		h.Session = p.pid
	}
	if p.cgroup != nil && !p.released.Load() {
		h.Cgroups = p.cgroup.Dirs()
	}
	return h
}

// leadsSession reports whether the main process has a session of its own, rather than the supervisor's.
func (p *instance) leadsSession() bool { return p.Input.Terminal() != nil || p.container != nil }

// find returns the files to try for a command. It is for a function that look or lookAndStart calls.
func (p *instance) find(args []string) ([]string, error) {
	return command.Find(command.Line{Args: args, Env: p.Env, Dir: p.Dir, InImage: p.container != nil}, p.User != nil)
}

func (p *instance) Start() (int, error) {
	pipes, writers, err := output.OpenPipes(p.Output)
	if err != nil {
		return 0, err
	}
	// A supervisor's own standard input is /dev/null.
	files := []uintptr{uintptr(syscall.Stdin)}
	for _, w := range writers {
		// Should the start fail, closing this end is also what ends the copying.
		defer w.Close()
		stdio.GiveTo(p.User, w)
		// Fd leaves the pipe in blocking mode, which is what programs expect.
		files = append(files, w.Fd())
	}
	l := launch{args: p.Command, env: p.Env, files: files, sys: taskAttributes()}
	look := func() (err error) {
		l.paths, err = p.find(p.Command)
		if err == nil {
			p.lateScripts, err = command.CheckScripts(l.paths[0], command.Line{Args: p.Command, Env: p.Env, Dir: p.Dir})
		}
		return err
	}
	start := func() (err error) {
		err = p.connectInput(&l, p.Input, func() (io.WriteCloser, error) { return duplicate(writers[0]) })
		if err == nil {
			p.pid, p.exited, err = p.fork(l)
		}
		return err
	}
	if err := p.lookAndStart(look, start); err != nil {
		return 0, err
	}

	p.noteInnerPID()
	p.pipes = pipes
	p.stopRanking = oom.Rank(p.pid, p.cgroup, p.OOMScoreAdj, p.processesToRank)
	p.driver.oomKills.Watch(p.pid, p.cgroup)
	if info, ok := proc.Inspect(p.pid); ok {
		p.birth = info.Birth
	}
	return p.pid, nil
}

// fork starts the first of a launch's paths that the attempt's user may execute.
func (p *instance) fork(l launch) (pid int, exited <-chan proc.Exit, err error) {
	if p.container != nil {
		return p.forkInContainer(l)
	}
	defer l.terminal.Close()
	attr := &syscall.ProcAttr{Dir: p.Dir, Env: l.env, Files: l.files, Sys: l.sys}
	attr.Sys.Credential = p.User.Credential()
	if p.sandbox != nil {
		p.sandbox.Restrict(attr, l.paths)
	}
	tryEach := func() {
		for _, path := range l.paths {
			pid, exited, err = p.driver.reaper.start(path, l.args, attr)
			if !errors.Is(err, syscall.EACCES) {
				return
			}
		}
	}
	if p.cgroup == nil {
		tryEach()
	} else if err := p.cgroup.Enter(attr.Sys, tryEach); err != nil {
		return 0, nil, fmt.Errorf("enter a cgroup: %w", err)
	}
	if err != nil {
		// The process that failed may have taken the terminal with it.
		attr.Sys.Setctty = false
		return 0, nil, command.StartError(l.args[0], err, attr, p.cgroup)
	}
	return pid, exited, nil
}

func (p *instance) Writes() workdir.Writes {
	var writes workdir.Writes
	for _, pid := range p.liveProcesses() {
		for link, path := range proc.OpenForWriting(pid) {
			writes.Files = append(writes.Files, workdir.OpenFile{
				Link:        link,
				Path:        p.sandbox.HostPath(path),
				Append:      proc.Appends(link),
				InContainer: p.container != nil && p.container.Holds(link, path),
			})
		}
		_, written := proc.Transferred(pid)
		writes.Bytes += written
	}
	// This check comes last, since the processes may have become another attempt's during the search.
	if p.released.Load() {
		return workdir.Writes{}
	}
	return writes
}

func (p *instance) Observe() (worked func() bool) {
	before := sampleActivity(p.liveProcesses(), p.Output, p.classify, activity{})
	return func() bool {
		now := sampleActivity(p.liveProcesses(), p.Output, p.classify, before)
		return now.wroteSince(before) || now.heavySince(before)
	}
}

func (p *instance) Close() {
	p.release()
	if p.ownsContainer() {
		p.container.Close()
	}
	switch {
	case p.pipes == nil:
	case p.Task:
		// A daemon of the task's may still be running.
		p.pipes.Detach()
	default:
		p.pipes.Close()
	}
}

// release returns once the cgroup, and so every detached child, is gone.
func (p *instance) release() {
	if p.released.Swap(true) {
		return
	}
	if p.stopRanking != nil {
		p.stopRanking()
	}
	if p.ownsContainer() {
		logFailure(p.container.End())
	}
	if p.cgroup != nil {
		logFailure(p.cgroup.Release())
	}
	p.leaveSandbox()
}
