//go:build linux || darwin

package peek

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// openFile returns nil for a file that cannot be read without consuming it.
func openFile(file *os.File) source {
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil
	case info.Mode().IsRegular():
		return openRegular(file, info)
	case info.Mode()&fs.ModeNamedPipe != 0:
		return openPipe(file)
	case info.Mode()&fs.ModeSocket != 0:
		return openSocket(file)
	}
	return nil
}

// Kind says what a file has to offer as a standard input.
type Kind int

// The kinds.
const (
	// Empty files have ended, as /dev/null has, or are not open for reading.
	Empty Kind = iota
	// Terminal is a terminal, whose input cannot be peeked at.
	Terminal
	// Idle is a pipe or a socket that is open, and has no data yet.
	Idle
	// Ready files have data, or an error for whoever reads them.
	Ready
	// Unpeekable is a pipe on a system that cannot peek at one.
	Unpeekable
)

// Probe tells a file's kind. It neither waits nor consumes.
func Probe(file *os.File) Kind {
	info, err := file.Stat()
	if err != nil {
		return Empty
	}
	if info.IsDir() {
		return Ready
	}
	if info.Mode()&fs.ModeDevice != 0 {
		return probeDevice(file, info)
	}
	s := openFile(file)
	if s == nil {
		if Readable(file, 0) && unread(file) == 0 {
			return Empty
		}
		return Unpeekable
	}
	defer s.close()
	n, last, err := s.peek(make([]byte, 1))
	switch {
	case n == 0 && last, errors.Is(err, unix.EBADF), errors.Is(err, unix.ENOTCONN):
		return Empty
	case n > 0, err != nil:
		return Ready
	}
	return Idle
}

func probeDevice(file *os.File, info fs.FileInfo) Kind {
	if null, err := os.Stat(os.DevNull); err == nil && deviceOf(null) == deviceOf(info) {
		return Empty
	}
	kind := Ready
	_ = control(file, func(fd int) error {
		if term.IsTerminal(fd) {
			kind = Terminal
		}
		return nil
	})
	return kind
}

// deviceOf returns a device's number, which is the same under every name that it has.
func deviceOf(info fs.FileInfo) any { return info.Sys().(*syscall.Stat_t).Rdev }

// control calls use with a file's descriptor. Unlike Fd, it does not change the file's mode.
func control(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	if err := raw.Control(func(fd uintptr) { failure = use(int(fd)) }); err != nil {
		return err
	}
	return failure
}

// await returns the events of a pipe or a socket, once it has data or is closed, or else zero.
func await(file *os.File, within time.Duration) int16 {
	events := []unix.PollFd{{Events: unix.POLLIN}}
	_ = control(file, func(fd int) error {
		events[0].Fd = int32(fd)
		_, err := unix.Poll(events, int(within.Milliseconds()))
		return err
	})
	return events[0].Revents
}

// unread returns how much a pipe or a socket holds.
func unread(file *os.File) (n int) {
	_ = control(file, func(fd int) (err error) {
		n, err = unix.IoctlGetInt(fd, FIONREAD)
		return err
	})
	return n
}

// Readable reports whether a read of a file would return at once. It waits for that up to a time.
func Readable(file *os.File, within time.Duration) bool { return await(file, within) != 0 }
