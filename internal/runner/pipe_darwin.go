package runner

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
)

// pipes copies a task's two streams into its output log, each in a goroutine of its own.
type pipes struct {
	readers [2]*os.File
	copying sync.WaitGroup
}

// openPipes returns the task's ends, which the caller must close.
func openPipes(output *outputLog) (_ *pipes, writers [2]*os.File, err error) {
	p := &pipes{}
	for stream := range writers {
		if p.readers[stream], writers[stream], err = os.Pipe(); err != nil {
			// This also ends the copying of the first.
			_ = writers[stdoutStream].Close()
			return nil, writers, err
		}
		p.copying.Go(func() { copyPipe(p.readers[stream], output, stream) })
	}
	return p, writers, nil
}

func copyPipe(file *os.File, output *outputLog, stream int) {
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	for n := 1; n > 0 && err == nil; {
		err = raw.Read(func(fd uintptr) bool {
			var readErr error
			n, readErr = copyOnce(int(fd), output, stream)
			return !errors.Is(readErr, syscall.EAGAIN)
		})
	}
	if err == nil {
		return
	}
	// finish cut the copying short. What the group wrote is in the pipe by now;
	// the bound is for a detached child that keeps adding to it.
	_ = raw.Control(func(fd uintptr) {
		for left, n := maxPipeSize, 1; left > 0 && n > 0; left -= n {
			n, _ = copyOnce(int(fd), output, stream)
		}
	})
}

// finish stores what the pipes hold and closes them. It does not wait for the end
// of the streams, which a child that left the group could put off for ever.
func (p *pipes) finish() {
	for _, file := range p.readers {
		_ = file.SetReadDeadline(time.Unix(1, 0))
	}
	p.copying.Wait()
}
