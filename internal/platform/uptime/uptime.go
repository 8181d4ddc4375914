// Package uptime owns the clock that leases are kept on. It never steps. On Linux
// and macOS it also runs while the machine is suspended, as the rest of the pool
// does, and reads the same in every process.
package uptime

import "time"

// longestWait bounds how late a wait ends after a suspend, which Go's timers leave out.
const longestWait = 100 * time.Millisecond

// Wait returns how long to sleep before looking again whether t has come.
func Wait(t time.Duration) time.Duration { return min(t-Now(), longestWait) }
