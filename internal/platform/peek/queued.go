//go:build linux || darwin

package peek

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// queued is a pipe or a socket. The kernel shows only the head of its queue.
type queued struct {
	file *os.File
	// look copies the head without waiting. It fails with EAGAIN for an empty queue, and gives nothing at the end.
	look func(fd int, buf []byte) (int, error)
	// onConsume and onClose may be nil.
	onConsume, onClose func()
	scratch            []byte
}

func lookAtSocket(fd int, buf []byte) (int, error) {
	n, _, err := unix.Recvfrom(fd, buf, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return n, err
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
	if _, err := io.ReadFull(q.file, q.scratch); err != nil {
		return err
	}
	if !bytes.Equal(q.scratch, data) {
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
