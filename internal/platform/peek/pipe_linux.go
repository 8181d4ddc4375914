package peek

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// FIONREAD is the ioctl that counts the unread bytes of a pipe or a socket.
const FIONREAD = unix.TIOCINQ

// largePipe is the most that an unprivileged process can make a pipe hold by default.
const largePipe = 1 << 20

// openPipe peeks with tee(2), which copies the head of one pipe to another.
func openPipe(file *os.File) source {
	var ends [2]int
	if unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	collect := func(buf []byte, n int, err error) (int, error) {
		if n <= 0 {
			return 0, err
		}
		return unix.Read(ends[0], buf[:n])
	}
	return &queued{
		file: file,
		look: func(fd int, buf []byte) (int, error) {
			n, err := unix.Tee(fd, ends[1], len(buf), unix.SPLICE_F_NONBLOCK)
			return collect(buf, int(n), err)
		},
		take: func(fd int, buf []byte) (int, error) {
			n, err := unix.Splice(fd, nil, ends[1], nil, len(buf), unix.SPLICE_F_NONBLOCK)
			return collect(buf, int(n), err)
		},
		// No more can be in flight than the pipe holds. So it grows, once its data has proved to be wanted.
		onConsume: sync.OnceFunc(func() {
			_ = GrowPipe(ends[1])
			_ = control(file, GrowPipe)
		}),
		onClose: func() {
			_ = unix.Close(ends[0])
			_ = unix.Close(ends[1])
		},
	}
}

// GrowPipe makes a pipe hold as much as the system allows by default.
func GrowPipe(fd int) error {
	if size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); err != nil || size >= largePipe {
		return err
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, largePipe)
	return err
}
