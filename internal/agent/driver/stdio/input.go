// Package stdio holds the host's ends of the streams that join a process to a remote caller: its
// standard input, as a pipe or a pseudo-terminal, and the output of a command that keeps no log.
package stdio

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/platform/peek"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// PipeMode is the mode of an Input's pipe. It tells that pipe from those of a pipeline, which can be written to.
const PipeMode fs.FileMode = 0o400

// No event says that a pipe has been read from, so it is looked at with pauses that double between these.
const (
	firstPause   = 100 * time.Microsecond
	longestPause = 50 * time.Millisecond
)

// heavyInput is how much a pipe carries before it is made larger. Large pipes count towards a limit for each user.
const heavyInput = 1 << 20

// Input is a process's standard input. It takes data from before the process starts, and is safe for concurrent use.
type Input struct {
	// changed fires when data arrives or is written, and at the end.
	changed wakeup.Broadcast
	closed  chan struct{}

	mu sync.Mutex
	// terminal is nil for a pipe.
	terminal *api.Terminal
	// writer is the pipe's end or the terminal's master. reader is the pipe's other end, which tells how much is unread.
	writer, reader *os.File
	// screen copies what a terminal shows.
	screen *Copier
	// pending has been received and not yet written.
	pending []byte
	written int64
	eof     bool
	grown   bool
	// unreadAtClose is what the pipe held in the end.
	unreadAtClose int64
	caller        caller
}

// NewInput returns a pipe's input or, unless terminal is nil, a terminal's.
func NewInput(terminal *api.Terminal) *Input {
	return &Input{terminal: terminal, closed: make(chan struct{}), caller: caller{seen: time.Now()}}
}

// OpenPipe returns the descriptor for the process to read, which stays the Input's.
func (in *Input) OpenPipe(owner *taskuser.User) (uintptr, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	_ = reader.Chmod(PipeMode)
	GiveTo(owner, reader)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.reader = reader
	in.writer = writer
	go in.pump(writer)
	// Fd leaves the pipe in blocking mode, which is what programs expect.
	return reader.Fd(), nil
}

// GiveTo lets a process of the user, who may be nil, open a pipe or a terminal again, as a script does with /dev/stderr.
func GiveTo(user *taskuser.User, file *os.File) {
	if user != nil {
		_ = file.Chown(user.UID, user.GID)
	}
}

// pump writes what arrives, until the input has ended or is closed.
func (in *Input) pump(writer *os.File) {
	raw, err := writer.SyscallConn()
	for err == nil {
		changed := in.changed.Next()
		var ended bool
		err = raw.Write(func(fd uintptr) (done bool) {
			done, ended = in.writePending(int(fd))
			return done
		})
		if ended {
			_ = writer.Close()
			return
		}
		select {
		case <-changed:
		case <-in.closed:
			return
		}
	}
}

// writePending reports whether there is no point in waiting for room, and whether the pipe is to be closed.
func (in *Input) writePending(fd int) (done, ended bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.caller.probed || in.isClosed() {
		return true, false
	}
	if in.written >= heavyInput && !in.grown && in.terminal == nil {
		in.grown = true
		_ = peek.GrowPipe(fd)
	}
	for len(in.pending) > 0 {
		n, err := syscall.Write(fd, in.pending)
		if err != nil {
			return !errors.Is(err, syscall.EAGAIN), false
		}
		in.pending = in.pending[n:]
		in.written += int64(n)
		in.changed.Fire()
	}
	in.pending = nil
	return true, in.eof && in.terminal == nil
}

// Serve takes in a request's input, and holds the answer as the request says or until ctx ends.
func (in *Input) Serve(ctx context.Context, request protocol.SessionRequest) protocol.SessionState {
	in.receive(request)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		changed := in.changed.Next()
		state := in.state()
		if !request.Wait || state.Ended || state.Consumed > request.Consumed || ctx.Err() != nil {
			return state
		}
		var again <-chan time.Time
		if state.Consumed < state.Received {
			again = time.After(pause)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// receive keeps the part of a request's data that is new. It ignores data after a gap or beyond the window.
func (in *Input) receive(request protocol.SessionRequest) {
	in.mu.Lock()
	defer in.mu.Unlock()
	received := in.written + int64(len(in.pending))
	end := request.Offset + int64(len(request.Data))
	if in.eof || request.Offset < 0 || request.Offset > received || end < received || end-in.written > protocol.InputWindow {
		return
	}
	if end > received || request.EOF {
		in.pending = append(in.pending, request.Data[received-request.Offset:]...)
		in.eof = request.EOF
		in.changed.Fire()
	}
}

func (in *Input) state() protocol.SessionState {
	in.mu.Lock()
	defer in.mu.Unlock()
	return protocol.SessionState{
		Received: in.written + int64(len(in.pending)),
		Consumed: max(0, in.written-in.unread()),
		Ended:    in.isClosed(),
	}
}

// unread counts the bytes in the pipe. The caller holds mu.
func (in *Input) unread() int64 {
	if in.reader == nil {
		return in.unreadAtClose
	}
	var n int
	control(in.reader, func(fd int) { n, _ = unix.IoctlGetInt(fd, peek.FIONREAD) })
	return int64(n)
}

// control calls use with the descriptor of a file that is open. It neither changes the file's mode nor waits for its other users.
func control(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

func (in *Input) isClosed() bool {
	select {
	case <-in.closed:
		return true
	default:
		return false
	}
}

// Close is for when the process has ended. It returns how much that read and, if it needed input
// that never came, why. It may be called again, and on nil.
func (in *Input) Close() (consumed int64, failure string) {
	if in == nil {
		return 0, ""
	}
	in.mu.Lock()
	if !in.isClosed() {
		in.checkProbe()
		in.unreadAtClose = in.unread()
		_ = in.reader.Close()
		in.reader = nil
		close(in.closed)
	}
	writer, screen, failure := in.writer, in.screen, in.caller.failure
	in.mu.Unlock()
	in.changed.Fire()
	screen.Finish()
	// This waits for the pump, so mu must not be held.
	_ = writer.Close()
	return in.state().Consumed, failure
}
