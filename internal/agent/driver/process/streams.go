package process

import (
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/stdio"
)

// launch is what differs between the start of an attempt's process and that of a command beside it.
type launch struct {
	// paths are the files to try.
	paths, args, env []string
	// files are the standard input, output and error.
	files []uintptr
	sys   *syscall.SysProcAttr
	// terminal, unless nil, is to be closed after the start.
	terminal *os.File
	// input and screen are set in its place if a container's runtime is to make the terminal.
	input  *stdio.Input
	screen io.WriteCloser
}

// inOwnSession makes the process the leader of a session, and so of a process group too.
func (l *launch) inOwnSession() {
	l.sys.Setpgid = false
	l.sys.Setsid = true
}

// connectInput gives the process its input, which may be nil. A terminal also
// takes the place of its stdout and stderr, and what it shows goes to screen.
func (p *instance) connectInput(l *launch, input *stdio.Input, screen func() (io.WriteCloser, error)) (err error) {
	if input == nil {
		return nil
	}
	terminal := input.Terminal()
	if terminal == nil {
		l.files[0], err = input.OpenPipe(p.User)
		return err
	}
	to, err := screen()
	if err != nil {
		return err
	}
	hasType := slices.ContainsFunc(l.env, func(variable string) bool { return strings.HasPrefix(variable, "TERM=") })
	if terminal.Type != "" && !hasType {
		l.env = append(slices.Clone(l.env), "TERM="+terminal.Type)
	}
	if p.container != nil {
		l.input = input
		l.screen = to
		return nil
	}
	l.terminal, err = input.OpenTerminal(p.User, to)
	if err != nil {
		return err
	}
	l.files = slices.Repeat([]uintptr{l.terminal.Fd()}, 3)
	l.inOwnSession()
	l.sys.Setctty = true
	return nil
}

func duplicate(file *os.File) (io.WriteCloser, error) {
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), file.Name()), nil
}
