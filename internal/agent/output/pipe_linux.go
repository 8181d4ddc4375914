package output

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Pipes copies a task's two streams into its output log. One goroutine reads both, in the order
// in which they were written to, which is the order in which an edge-triggered epoll reports them.
// It cannot see how writes alternated between two of its reads, so those are grouped by stream.
type Pipes struct {
	epoll *os.File
	log   *Log
	// readers has -1 for a pipe that is closed. closing guards it for HasWriters.
	readers [2]int
	closing sync.Mutex
	// unfinished lists the streams whose last read gave something, so that there may be more.
	unfinished []int
	done       chan struct{}
}

// OpenPipes returns the task's ends, which the caller must close. They block, as programs expect.
func OpenPipes(log *Log) (_ *Pipes, writers [2]*os.File, err error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, writers, os.NewSyscallError("epoll_create1", err)
	}
	// This has Go's own poller wait for it. Like the same call below, it fails only for bad arguments.
	_, _ = unix.FcntlInt(uintptr(epoll), unix.F_SETFL, unix.O_NONBLOCK)
	p := &Pipes{
		epoll:   os.NewFile(uintptr(epoll), "epoll"),
		log:     log,
		readers: [2]int{-1, -1},
		done:    make(chan struct{}),
	}
	defer func() {
		if err != nil {
			p.abort()
			_ = writers[stdoutStream].Close()
			_ = writers[stderrStream].Close()
		}
	}()
	// This fails if the poller could not take it.
	if err := p.epoll.SetReadDeadline(time.Time{}); err != nil {
		return nil, writers, err
	}
	for stream := range writers {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return nil, writers, os.NewSyscallError("pipe2", err)
		}
		p.readers[stream] = ends[0]
		writers[stream] = os.NewFile(uintptr(ends[1]), "|1")
		_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETFL, unix.O_NONBLOCK)
		event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET, Fd: int32(stream)}
		if err := unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, ends[0], &event); err != nil {
			return nil, writers, os.NewSyscallError("epoll_ctl", err)
		}
	}
	go p.copy()
	return p, writers, nil
}

func (p *Pipes) copy() {
	defer close(p.done)
	defer p.epoll.Close()
	raw, err := p.epoll.SyscallConn()
	if err != nil {
		return
	}
	for err == nil && !p.ended() {
		err = raw.Read(func(epoll uintptr) bool { return p.copyRound(int(epoll)) > 0 || p.ended() })
	}
	// finish may have cut the copying short. What the group wrote is in the pipes by now;
	// the bound is for a detached child that keeps adding to them.
	_ = raw.Control(func(epoll uintptr) {
		for left, n := 2*maxPipeSize, 1; left > 0 && n > 0 && !p.ended(); left -= n {
			n = p.copyRound(int(epoll))
		}
	})
}

// copyRound reads once from each pipe that may have something, and returns how much that gave.
func (p *Pipes) copyRound(epoll int) (copied int) {
	var events [2]unix.EpollEvent
	// With no time to wait, it cannot be interrupted.
	n, _ := unix.EpollWait(epoll, events[:], 0)
	ready := make([]int, 0, 2*len(events))
	for _, event := range events[:max(n, 0)] {
		ready = append(ready, int(event.Fd))
	}
	for _, stream := range p.unfinished {
		if !slices.Contains(ready, stream) {
			ready = append(ready, stream)
		}
	}
	p.unfinished = p.unfinished[:0]
	for _, stream := range ready {
		if p.readers[stream] < 0 {
			continue
		}
		n, err := copyOnce(p.readers[stream], p.log, stream)
		if n > 0 {
			copied += n
			p.unfinished = append(p.unfinished, stream)
		} else if !errors.Is(err, unix.EAGAIN) {
			p.closeReader(stream)
		}
	}
	return copied
}

func (p *Pipes) ended() bool { return p.readers == [2]int{-1, -1} }

func (p *Pipes) closeReader(stream int) {
	p.closing.Lock()
	defer p.closing.Unlock()
	if p.readers[stream] >= 0 {
		_ = unix.Close(p.readers[stream])
		p.readers[stream] = -1
	}
}

func (p *Pipes) abort() {
	p.closeReader(stdoutStream)
	p.closeReader(stderrStream)
	_ = p.epoll.Close()
}

// HasWriters reports whether any process can still write to the pipes.
func (p *Pipes) HasWriters() bool {
	p.closing.Lock()
	defer p.closing.Unlock()
	return slices.ContainsFunc(p.readers[:], func(fd int) bool { return fd >= 0 && hasWriter(fd) })
}

// finish stores what the pipes hold. It does not wait for the end of the streams, which a daemon
// could put off for ever. It returns the pipes that have not ended, which the caller must close.
func (p *Pipes) finish() (open []*os.File) {
	_ = p.epoll.SetReadDeadline(time.Unix(1, 0))
	<-p.done
	for _, fd := range p.readers {
		if fd >= 0 {
			open = append(open, os.NewFile(uintptr(fd), "|0"))
		}
	}
	return open
}
