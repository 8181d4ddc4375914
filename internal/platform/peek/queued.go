//go:build linux || darwin

package peek

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// queued is a pipe or a socket. The kernel shows only the head of its queue.
type queued struct {
	file *os.File
	// look copies the head without waiting. It fails with EAGAIN for an empty queue, and gives nothing at the end.
	// take does the same, and removes what it copies.
	look, take func(fd int, buf []byte) (int, error)
	// onConsume and onClose may be nil.
	onConsume, onClose func()
	scratch            []byte
}

func openSocket(file *os.File) source {
	receive := func(flags int) func(int, []byte) (int, error) {
		return func(fd int, buf []byte) (int, error) {
			n, _, err := unix.Recvfrom(fd, buf, flags|unix.MSG_DONTWAIT)
			return n, err
		}
	}
	return &queued{file: file, look: receive(unix.MSG_PEEK), take: receive(0)}
}

func (q *queued) peek(buf []byte) (n int, last bool, err error) {
	// In this order, since the writer may add something just before it closes.
	closed := await(q.file, 0)&unix.POLLHUP != 0
	err = control(q.file, func(fd int) (err error) {
		n, err = q.look(fd, buf)
		return err
	})
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return 0, false, nil
	case err != nil:
		return 0, false, err
	}
	return n, n == 0 || closed && n == unread(q.file), nil
}

func (q *queued) consume(data []byte) error {
	if unread(q.file) < len(data) {
		return errShared
	}
	q.scratch = slices.Grow(q.scratch[:0], len(data))[:len(data)]
	// This must not wait, since another reader may have taken the data just now.
	var n int
	err := control(q.file, func(fd int) (err error) {
		n, err = q.take(fd, q.scratch)
		return err
	})
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return err
	}
	if n != len(data) || !bytes.Equal(q.scratch, data) {
		return errShared
	}
	if q.onConsume != nil {
		q.onConsume()
	}
	return nil
}

func (q *queued) await(ctx context.Context, within time.Duration) bool {
	// A wait that outlasts ctx does no harm, since it consumes nothing.
	news := make(chan bool, 1)
	go func() { news <- Readable(q.file, within) }()
	select {
	case ready := <-news:
		return ready
	case <-ctx.Done():
		return false
	}
}

func (*queued) stuck(held int) bool { return held > 0 }

func (q *queued) close() {
	if q.onClose != nil {
		q.onClose()
	}
}
