package uptime

import "golang.org/x/sys/unix"

// Unlike its namesake on Linux, this clock counts sleep.
const clock = unix.CLOCK_MONOTONIC
