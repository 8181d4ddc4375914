package process

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/process/oom"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/stdio"
)

// A command that runs beside an attempt has a session of its own, and a variable that marks the processes
// which leave that session. All of them are killed when the command exits, and before the attempt
// looks for its own background processes.

const execVariable = "BILLET_EXEC"

// startGrace is how long an attempt that is ending waits for a command to finish starting.
const startGrace = time.Second

// execs are the commands beside one attempt.
type execs struct {
	// mu also guards the attempt's cgroup, until closed is set.
	mu      sync.Mutex
	closed  bool
	running []*execProcess
}

// execProcess implements driver.Process.
type execProcess struct {
	pid     int
	mark    string
	copiers []*stdio.Copier
	// gone closes once none of its processes runs. The fields below belong to the execs' mu until then.
	gone  chan struct{}
	execs *execs
	// reaped means that pid may be another process's, and killed that Billet has killed it.
	reaped, killed bool
	result         driver.ExecResult
}

func (p *instance) Exec(c driver.Exec) (_ driver.Process, err error) {
	p.execs.mu.Lock()
	defer p.execs.mu.Unlock()
	if p.execs.closed {
		return nil, errors.New("it is ending")
	}
	e := &execProcess{mark: execVariable + "=" + c.Name, gone: make(chan struct{}), execs: &p.execs}
	l := launch{args: c.Command, env: append(slices.Clone(p.Env), e.mark), files: make([]uintptr, 3), sys: taskAttributes()}
	l.inOwnSession()
	defer func() {
		if err != nil {
			e.finishCopying()
		}
	}()
	if c.Input.Terminal() == nil {
		for i, stderr := range []bool{false, true} {
			reader, writer, err := os.Pipe()
			if err != nil {
				return nil, err
			}
			defer writer.Close()
			stdio.GiveTo(p.User, writer)
			l.files[1+i] = writer.Fd()
			e.copiers = append(e.copiers, stdio.Copy(c.Output.Stream(stderr), reader))
		}
	}
	kills := p.memoryKills()
	var exited <-chan proc.Exit
	look := func() (err error) {
		l.paths, err = p.find(c.Command)
		return err
	}
	start := func() (err error) {
		err = p.connectInput(&l, c.Input, func() (io.WriteCloser, error) { return c.Output.Stream(false), nil })
		if err == nil {
			e.pid, exited, err = p.fork(l)
		}
		return err
	}
	if err := p.lookAndStart(look, start); err != nil {
		return nil, err
	}
	p.execs.running = append(p.execs.running, e)
	go p.awaitExec(e, exited, kills)
	return e, nil
}

// awaitExec takes a command to its end. kills is the attempt's memoryKills from before its start.
func (p *instance) awaitExec(e *execProcess, exited <-chan proc.Exit, kills uint64) {
	defer close(e.gone)
	// If memory runs out, the command is to be killed rather than the attempt.
	stopRanking := oom.Rank(e.pid, nil, 0, func() []int { return p.membersOf(e) })
	exit := <-exited
	stopRanking()
	p.execs.mu.Lock()
	e.reaped = true
	p.execs.mu.Unlock()
	poll(nil, func(time.Duration) bool {
		survives := func(pid int) bool { return syscall.Kill(pid, syscall.SIGKILL) != nil }
		return len(slices.DeleteFunc(p.membersOf(e), survives)) == 0
	})

	p.execs.mu.Lock()
	defer p.execs.mu.Unlock()
	p.execs.running = slices.DeleteFunc(p.execs.running, func(other *execProcess) bool { return other == e })
	e.result.ExitCode, _ = exit.Describe()
	if e.result.ExitCode == 128+int(syscall.SIGKILL) && !e.killed && p.memoryKills() > kills {
		p.cgroup.ExcuseKill()
		e.result.Reason = "the kernel killed it for lack of memory"
	}
}

// memoryKills counts the kills that the attempt would be blamed for.
func (p *instance) memoryKills() uint64 {
	if p.cgroup == nil {
		return 0
	}
	return p.cgroup.Kills()
}

// membersOf lists a command's live processes.
func (p *instance) membersOf(e *execProcess) []int {
	candidates := proc.All
	if p.cgroup != nil {
		candidates = p.cgroup.Processes
	}
	return slices.DeleteFunc(candidates(), func(pid int) bool {
		if session, _ := unix.Getsid(pid); session != e.pid {
			env, _ := proc.Environment(pid)
			return !slices.Contains(strings.Split(string(env), "\x00"), e.mark)
		}
		info, ok := proc.Inspect(pid)
		return !ok || !info.Alive()
	})
}

// endExecs kills the commands, refuses any more, and returns once they are gone.
func (p *instance) endExecs() {
	timer := time.AfterFunc(startGrace, p.abortStarts)
	defer timer.Stop()
	x := &p.execs
	x.mu.Lock()
	x.closed = true
	running := slices.Clone(x.running)
	for _, e := range running {
		if e.signal(syscall.SIGKILL) {
			e.result.Reason = "it was killed, because what it ran beside has ended"
		}
	}
	x.mu.Unlock()
	for _, e := range running {
		<-e.gone
	}
}

func (e *execProcess) Signal(s syscall.Signal) {
	e.execs.mu.Lock()
	defer e.execs.mu.Unlock()
	e.signal(s)
}

// signal reports whether the command was there to be signalled. The caller holds the execs' mu.
func (e *execProcess) signal(s syscall.Signal) bool {
	if e.reaped {
		return false
	}
	e.killed = e.killed || s == syscall.SIGKILL
	return syscall.Kill(-e.pid, s) == nil
}

func (e *execProcess) Wait() driver.ExecResult {
	<-e.gone
	e.finishCopying()
	return e.result
}

func (e *execProcess) finishCopying() {
	for _, copier := range e.copiers {
		copier.Finish()
	}
}
