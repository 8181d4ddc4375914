package output

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
)

// Pipes copies a task's two streams into its output log, each in a goroutine of its own.
type Pipes struct {
	log     *Log
	readers [2]*os.File
	copying sync.WaitGroup
}

// OpenPipes returns the task's ends, which the caller must close.
func OpenPipes(log *Log) (_ *Pipes, writers [2]*os.File, err error) {
	p := &Pipes{log: log}
	for stream := range writers {
		p.readers[stream], writers[stream], err = os.Pipe()
		if err != nil {
			// This also ends the copying of the first.
			_ = writers[stdoutStream].Close()
			return nil, writers, err
		}
		p.copying.Go(func() { copyPipe(p.readers[stream], log, stream) })
	}
	return p, writers, nil
}

func copyPipe(file *os.File, log *Log, stream int) {
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	for n := 1; n > 0 && err == nil; {
		err = raw.Read(func(fd uintptr) bool {
			var readErr error
			n, readErr = copyOnce(int(fd), log, stream)
			return !errors.Is(readErr, syscall.EAGAIN)
		})
	}
	if err == nil {
		_ = file.Close()
		return
	}
	// finish cut the copying short. What the group wrote is in the pipe by now;
	// the bound is for a detached child that keeps adding to it.
	_ = raw.Control(func(fd uintptr) {
		for left, n := maxPipeSize, 1; left > 0 && n > 0; left -= n {
			n, _ = copyOnce(int(fd), log, stream)
		}
	})
}

// HasWriters reports whether any process can still write to the pipes.
func (p *Pipes) HasWriters() (held bool) {
	for _, file := range p.readers {
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { held = held || hasWriter(int(fd)) })
		}
	}
	return held
}

// finish stores what the pipes hold. It does not wait for the end of the streams, which a daemon
// could put off for ever. It returns the pipes that may not have ended, which the caller must close.
func (p *Pipes) finish() (open []*os.File) {
	for _, file := range p.readers {
		_ = file.SetReadDeadline(time.Unix(1, 0))
	}
	p.copying.Wait()
	for _, file := range p.readers {
		// This fails for one that is closed.
		if file.SetReadDeadline(time.Time{}) == nil {
			open = append(open, file)
		}
	}
	return open
}
