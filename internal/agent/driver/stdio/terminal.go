package stdio

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/pkg/api"
)

// Terminal describes the Input's terminal. It is nil for a pipe, and for a nil Input.
func (in *Input) Terminal() *api.Terminal {
	if in == nil {
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.terminal
}

// OpenTerminal returns the terminal for the process, which the caller must close once that has started.
// What it shows is copied to screen, which is closed in the end.
func (in *Input) OpenTerminal(owner *taskuser.User, screen io.WriteCloser) (*os.File, error) {
	master, terminal, err := openPseudoTerminal()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open a pseudo-terminal: %w", err), screen.Close())
	}
	GiveTo(owner, terminal)
	in.UseTerminal(master, screen)
	return terminal, nil
}

// UseTerminal is OpenTerminal for a terminal that another program has made. Its master must not block.
func (in *Input) UseTerminal(master *os.File, screen io.WriteCloser) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.writer = master
	in.resize(*in.terminal)
	in.screen = Copy(screen, master)
	go in.pump(master)
}

// openPseudoTerminal returns a master that does not block, so that closing it interrupts a read.
func openPseudoTerminal() (master, terminal *os.File, err error) {
	blocking, terminal, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, errors.Join(err, terminal.Close())
	}
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), blocking.Name()), terminal, nil
}

// resize does nothing for a pipe. The caller holds mu.
func (in *Input) resize(to api.Terminal) {
	if in.terminal == nil {
		return
	}
	in.terminal = &api.Terminal{Type: in.terminal.Type, Rows: to.Rows, Columns: to.Columns}
	size := &unix.Winsize{Row: uint16(to.Rows), Col: uint16(to.Columns)}
	control(in.writer, func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, size) })
}

// HangUp closes a terminal, whereupon the kernel sends its process SIGHUP. It reports false for a pipe.
func (in *Input) HangUp(why string) bool {
	if in.Terminal() == nil {
		return false
	}
	in.mu.Lock()
	in.caller.failure = "its terminal was hung up: " + why
	master := in.writer
	in.mu.Unlock()
	_ = master.Close()
	return true
}
