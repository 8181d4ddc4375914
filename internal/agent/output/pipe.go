package output

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	bufferSize = 64 << 10
	// maxPipeSize is the most that an unprivileged process can make a pipe hold
	// on Linux by default (fs.pipe-max-size). Pipes on macOS hold less.
	maxPipeSize = 1 << 20
)

// buffers are borrowed for one read at a time, so a silent task holds none.
var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// hasWriter reports whether any process holds the other end of a pipe.
func hasWriter(fd int) bool {
	events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	// A failure reads as a writer, and the caller asks again.
	_, _ = unix.Poll(events, 0)
	return events[0].Revents&unix.POLLHUP == 0
}

// copyOnce stores what one read of a pipe gives. A nil log throws it away.
func copyOnce(fd int, log *Log, stream int) (int, error) {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	n, err := syscall.Read(fd, buf[:])
	if n > 0 && log != nil {
		log.write(stream, buf[:n])
	}
	return n, err
}

// Close stores what the pipes hold and closes them, without waiting for their writers.
func (p *Pipes) Close() {
	for _, pipe := range p.finish() {
		_ = pipe.Close()
	}
}

// Detach is Close, except that a writer which remains can go on writing. Its output is
// discarded, and the log, which must not be nil, is marked as lacking it.
func (p *Pipes) Detach() {
	for _, pipe := range p.finish() {
		p.log.noteOutlived()
		go p.log.discardLate(pipe)
	}
}
