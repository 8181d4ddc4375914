package cgroup

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// oomCounter counts the out-of-memory notifications of a v1 group. It is safe for concurrent use.
type oomCounter struct {
	mu sync.Mutex
	// eventFD is -1 once closed.
	eventFD int
	seen    uint64
}

// newOOMCounter returns nil if the kernel refuses, as a real-time one does.
func newOOMCounter(dir string) *oomCounter {
	control, err := unix.Open(filepath.Join(dir, "memory.oom_control"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(control)
	eventFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil
	}
	if write(dir, "cgroup.event_control", fmt.Sprintf("%d %d", eventFD, control)) != nil {
		_ = unix.Close(eventFD)
		return nil
	}
	return &oomCounter{eventFD: eventFD}
}

func (c *oomCounter) total() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A read returns the count since the last one, and fails if that is zero.
	var count [8]byte
	if _, err := unix.Read(c.eventFD, count[:]); err == nil {
		c.seen += binary.NativeEndian.Uint64(count[:])
	}
	return c.seen
}

// close accepts a nil counter.
func (c *oomCounter) close() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = unix.Close(c.eventFD)
	c.eventFD = -1
}
