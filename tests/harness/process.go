package harness

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/expect"
)

// Process is a long-running program. After it has ended, it can be started again with the
// same arguments. All its runs share one log.
type Process struct {
	Name    string
	Program string
	// Cmd is the current run, or the last.
	Cmd *exec.Cmd
	// ExitExpected lets the current run end without failing the test.
	ExitExpected bool

	t       testing.TB
	args    []string
	env     []string
	logPath string

	exited chan struct{}
	paused bool
	// logStart is the offset in the log at which the current run's lines begin.
	logStart int
}

// Start begins a new run.
func (p *Process) Start() {
	p.t.Helper()
	if p.Running() {
		p.t.Fatalf("%s is running already", p.Name)
	}
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	expect.NoError(p.t, err)
	defer log.Close()
	p.logStart = len(p.Log())

	// The test's own context would end the process before the cleanup, which ends them in order.
	cmd := Command(context.Background(), p.Program, p.args, p.env)
	cmd.Stdout = log
	cmd.Stderr = log
	expect.NoError(p.t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // The result is in cmd.ProcessState.
		close(exited)
	}()
	p.Cmd = cmd
	p.ExitExpected = false
	p.exited = exited
	p.paused = false
}

// Running is also true of a paused process.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.Cmd != nil
	}
}

// Kill sends SIGKILL, and returns once the process is gone.
func (p *Process) Kill() {
	p.t.Helper()
	p.endWith(syscall.SIGKILL)
}

// Stop sends SIGTERM, and expects the process to exit with status 0.
func (p *Process) Stop() {
	p.t.Helper()
	p.endWith(syscall.SIGTERM)
	if !p.Cmd.ProcessState.Success() {
		p.t.Fatalf("%s was asked to stop, and ended with %s", p.Name, p.Cmd.ProcessState)
	}
}

// Upgrade stops a Released program, and starts the current version with the same arguments.
func (p *Process) Upgrade() {
	p.t.Helper()
	p.Stop()
	p.Program = strings.TrimPrefix(p.Program, Released)
	p.Start()
}

// Pause freezes the process. Its connections stay open.
func (p *Process) Pause() {
	p.t.Helper()
	p.signal(syscall.SIGSTOP)
	p.paused = true
}

// Resume undoes Pause.
func (p *Process) Resume() {
	p.t.Helper()
	p.signal(syscall.SIGCONT)
	p.paused = false
}

func (p *Process) endWith(sig syscall.Signal) {
	p.t.Helper()
	p.signal(sig)
	p.ExitExpected = true
	select {
	case <-p.exited:
	case <-time.After(expect.Timeout):
		p.t.Fatalf("%s outlives the signal %q", p.Name, sig)
	}
}

func (p *Process) signal(sig syscall.Signal) {
	p.t.Helper()
	if err := p.Cmd.Process.Signal(sig); err != nil {
		p.t.Fatalf("signal %s: %v", p.Name, err)
	}
}

// close kills the process. It fails the test if the process had ended by itself, or had crashed.
func (p *Process) close() {
	if p.Running() {
		_ = p.Cmd.Process.Kill() // It may have ended just now.
		<-p.exited
	} else if p.Cmd != nil && !p.ExitExpected {
		p.t.Errorf("%s ended by itself with %s", p.Name, p.Cmd.ProcessState)
	}
	CheckNoCrash(p.t, p.Name, p.Log())
}
