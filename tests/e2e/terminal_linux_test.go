package e2e

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// terminal is a pseudo-terminal with a command on it, at which the test types.
type terminal struct {
	t      *testing.T
	cmd    *exec.Cmd
	master *os.File
	// screen is the path of all that it has shown, and seen how much of that has been awaited.
	screen string
	seen   int
	mode   unix.Termios
}

func startOnTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	master, slave, err := pty.Open()
	expect.NoError(t, err)
	screen, err := os.CreateTemp(t.TempDir(), "screen")
	expect.NoError(t, err)
	t.Cleanup(func() { _ = errors.Join(slave.Close(), master.Close(), screen.Close()) })
	term := &terminal{t: t, cmd: cmd, master: master, screen: screen.Name()}
	term.mode = term.currentMode()
	term.resize(24, 80)
	cmd.Stdin = slave
	cmd.Stdout = slave
	cmd.Stderr = slave
	cmd.SysProcAttr.Setsid = true
	cmd.SysProcAttr.Setctty = true
	expect.NoError(t, cmd.Start())
	go func() { _, _ = io.Copy(screen, master) }()
	return term
}

func (term *terminal) currentMode() unix.Termios {
	mode, err := unix.IoctlGetTermios(int(term.master.Fd()), unix.TCGETS)
	expect.NoError(term.t, err)
	return *mode
}

func (term *terminal) resize(rows, columns uint16) {
	expect.NoError(term.t, pty.Setsize(term.master, &pty.Winsize{Rows: rows, Cols: columns}))
}

func (term *terminal) press(keys string) {
	_, err := term.master.WriteString(keys)
	expect.NoError(term.t, err)
}

// await waits for text to follow what was last awaited.
func (term *terminal) await(text string) {
	term.t.Helper()
	expect.Eventually(term.t, func() error {
		shown := harness.ReadFile(term.t, term.screen)[term.seen:]
		at := strings.Index(shown, text)
		if at >= 0 {
			term.seen += at + len(text)
		}
		return expect.That(at >= 0, "the terminal does not show %q: %q", text, shown)
	})
}

// checkExit also checks that the terminal is left as it was found.
func (term *terminal) checkExit(code int) {
	term.t.Helper()
	if err := term.cmd.Wait(); term.cmd.ProcessState.ExitCode() != code {
		term.t.Errorf("it ended with %v and not code %d: %q", err, code, harness.ReadFile(term.t, term.screen))
	}
	if term.currentMode() != term.mode {
		term.t.Error("the terminal's mode was not restored")
	}
}

// useShell works at a remote shell whose prompt is "remote> ", and leaves it with code 7.
func (term *terminal) useShell() {
	term.t.Helper()
	term.await("remote> ")
	term.press("echo $TERM $(stty size </dev/tty)\r")
	term.await("vt220 24 80")
	term.resize(50, 132)
	term.press(`until [ "$(stty size)" = "50 132" ]; do sleep 0.05; done; echo re''sized` + "\r")
	term.await("resized")

	term.press(`sh -c 'echo be""gun; exec sleep 600'` + "\r")
	term.await("begun")
	term.press("\x1a")
	term.await("Stopped")
	term.press("kill -9 %1; cat\r")
	term.press("echoed\r")
	term.await("echoed")
	term.press("\x04")
	term.press(`sh -c 'echo be""gun; exec sleep 600'` + "\r")
	term.await("begun")
	term.press("\x03")
	term.await("remote> ")
	term.press("echo code $?; exit 7\r")
	term.await("code 130")
	term.checkExit(7)
}

var remoteShell = []string{"env", "PS1=remote> ", "bash", "--norc", "--noediting"}

func withTerm(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, "TERM=vt220")
	return cmd
}

func TestRunOnATerminal(t *testing.T) {
	t.Parallel()
	pool := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})

	t.Run("a shell", func(t *testing.T) {
		cmd := pool.For(t).BilletCommand("run", append([]string{"--tty", "--"}, remoteShell...)...)
		startOnTerminal(t, withTerm(cmd)).useShell()
	})
	t.Run("a signal hangs up", func(t *testing.T) {
		c := pool.For(t)
		task := c.ScriptTask("hung", "trap 'mark hup; exit' HUP; trap '' TERM; echo ready; hold")
		term := startOnTerminal(t, c.BilletCommand("run", append([]string{"--tty", "--id", task.ID, "--"}, task.Command...)...))
		term.await("ready")
		expect.NoError(t, term.cmd.Process.Signal(syscall.SIGTERM))
		term.checkExit(143)
		c.AwaitMark("hup", task.ID)
	})
	t.Run("a missing command", func(t *testing.T) {
		term := startOnTerminal(t, pool.For(t).BilletCommand("run", "--tty", "--", "no-such-program"))
		term.await("not found")
		term.checkExit(127)
	})
	t.Run("type-ahead and background jobs", func(t *testing.T) {
		term := startOnTerminal(t, shellCommand(pool.For(t),
			`set -m; billet run -- wc -c; billet run --stdin -- echo behind & wait $!; read x; echo "shell $x"; billet run --stdin -- sed s/^/task-/`))
		term.press("first\r")
		term.await("0\r\n")
		term.await("behind")
		term.await("shell first")
		term.press("second\r\x04")
		term.await("task-second")
		term.checkExit(0)
	})
	t.Run("refusals", func(t *testing.T) {
		c := pool.For(t)
		c.CheckRefuses("--tty needs a terminal", "billet", "run", "--tty", "--", "true")
		c.CheckRefuses("--detach leaves", "billet", "run", "--tty", "--detach", "--", "true")
	})
	t.Run("exec", func(t *testing.T) {
		c := pool.For(t)
		c.StartTask(c.HeldTask("held"))
		startOnTerminal(t, withTerm(c.BilletCommand("exec", append([]string{"held", "--"}, remoteShell...)...))).useShell()
		c.Release("held")
		c.AwaitState("held", api.Succeeded)
	})
}
