package process

import (
	"errors"
	"fmt"
	"log"
	"slices"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/container"
	"github.com/billet-sched/billet/internal/agent/driver/process/command"
	"github.com/billet-sched/billet/internal/agent/driver/process/oom"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// An attempt with an image differs from any other only in how its processes are started. The
// runtime is forked in their place, and when it exits they become the supervisor's children.

// prepareContainer gives an attempt with an image its container, which for a hook or a check is its replica's.
// Its command, environment and directory are from then on those inside the container.
func (p *instance) prepareContainer() (err error) {
	if p.Image == "" {
		return nil
	}
	mainPID := 0
	if p.Root != nil {
		p.container, err = p.driver.containers.Create(p.Attempt)
		if err != nil {
			return err
		}
		p.Command = p.container.Command()
	} else if main, ok := p.Beside.(*instance); ok && main.container != nil {
		p.container = main.container
		mainPID = main.pid
	} else {
		return container.ErrEnded
	}
	p.Env = p.container.Environment(p.Env, mainPID)
	p.Dir = p.container.Dir()
	return nil
}

// ownsContainer reports whether the attempt's container ends with it.
func (p *instance) ownsContainer() bool { return p.container != nil && p.Root != nil }

// look calls do where paths mean what they do to the attempt's processes. Whatever reads a path that the owner has chosen needs it.
func (p *instance) look(do func() error) error {
	switch {
	case p.container != nil:
		return p.container.Look(do)
	case p.sandbox != nil:
		return p.sandbox.Run("/", do, func() error { return nil })
	}
	return do()
}

// forkInContainer is fork for an attempt with a container.
func (p *instance) forkInContainer(l launch) (int, <-chan proc.Exit, error) {
	// The runtime has exited by the time that the kernel could refuse the program.
	err := p.look(func() error {
		first := slices.IndexFunc(l.paths, p.container.MayExecute)
		if first < 0 {
			return command.NotExecutable(l.args[0], "permission denied")
		}
		return command.CheckLoadable(l.paths[first], command.Line{Args: l.args, Env: l.env, Dir: p.Dir})
	})
	if err != nil {
		return 0, nil, l.giveUpScreen(err)
	}
	isMain := p.ownsContainer() && p.pid == 0
	start := p.container.Exec
	if isMain {
		start = p.container.Run
	}
	orphans := p.driver.reaper.watchOrphans()
	defer orphans.stop()
	started, err := start(container.Process{
		Args:     l.args,
		Env:      l.env,
		Files:    l.files,
		Terminal: l.input.Terminal(),
		Fork:     p.forkRuntime,
		Abort:    p.aborted,
	})
	if err != nil {
		return 0, nil, l.giveUpScreen(p.containerError(l.args[0], err, isMain))
	}
	if started.Terminal != nil {
		l.input.UseTerminal(started.Terminal, l.screen)
	}
	return started.PID, orphans.await(started.PID), nil
}

// abortStarts fails the starts in the attempt's container that are under way, and all later ones.
func (p *instance) abortStarts() { p.abortOnce.Do(func() { close(p.aborted) }) }

// giveUpScreen is for a launch that has failed before its terminal was made. It returns err.
func (l launch) giveUpScreen(err error) error {
	if l.screen != nil {
		_ = l.screen.Close()
	}
	return err
}

// forkRuntime starts the container runtime in the attempt's cgroup.
func (p *instance) forkRuntime(path string, args []string, attr *syscall.ProcAttr) (pid int, exited <-chan proc.Exit, err error) {
	fork := func() { pid, exited, err = p.driver.reaper.start(path, args, attr) }
	if p.cgroup == nil {
		fork()
	} else if err := p.cgroup.Enter(attr.Sys, fork); err != nil {
		return 0, nil, fmt.Errorf("enter a cgroup: %w", err)
	}
	return pid, exited, err
}

// containerError returns a *driver.CommandError for a failure of the runtime that is not the host's fault.
func (p *instance) containerError(name string, err error, isMain bool) error {
	failure, ok := errors.AsType[*container.RuntimeError](err)
	switch {
	case !ok:
		return err
	case isMain && oom.Reason(p.cgroup) != "":
		return &driver.CommandError{Code: 128 + int(syscall.SIGKILL), Reason: oom.Reason(p.cgroup) + " while its container was made"}
	case isMain:
		return p.container.Blame(failure)
	case failure.IsShortage():
		return err
	}
	return command.NotExecutable(name, failure.Message)
}

// checkContainer fails an attempt whose container has died, since its main process may have exited before the others were killed.
func (p *instance) checkContainer() {
	if p.ownsContainer() && !p.container.Alive() {
		p.result.Incomplete = true
		p.result.Background = driver.JoinReasons(p.result.Background, "its container's init was killed, and with it every process inside")
	}
}

// stopSignal returns the signal with which the attempt asks to be stopped.
func (p *instance) stopSignal() syscall.Signal {
	if p.ownsContainer() {
		return p.container.StopSignal()
	}
	return syscall.SIGTERM
}

// ContainerProbeName is the argv[0] of the process that finds out whether a host can run containers.
const ContainerProbeName = "billet-oci-probe"

// RunContainerProbe is the main function of that process. Its arguments are the runtime, and a directory to work in.
func RunContainerProbe(args []string) error {
	// The agent quotes the error.
	log.SetFlags(0)
	if err := adoptOrphans(); err != nil {
		return err
	}
	host := container.Host{Fork: startReaper().start}
	if err := host.ReserveUserNamespace(); err != nil {
		return err
	}
	return host.Probe(driver.ContainerConfig{Runtime: args[0]}, args[1])
}
