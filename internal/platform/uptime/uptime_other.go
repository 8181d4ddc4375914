//go:build !linux && !darwin

package uptime

import "time"

var start = time.Now()

// Now returns the time since the program started.
func Now() time.Duration { return time.Since(start) }
