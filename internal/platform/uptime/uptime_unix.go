//go:build linux || darwin

package uptime

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the time since the machine started.
func Now() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(clock, &now); err != nil {
		panic("read the clock: " + err.Error())
	}
	return time.Duration(now.Nano())
}
