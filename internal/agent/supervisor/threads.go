package supervisor

import (
	"runtime"
	"sync"
)

// ReserveThreads starts the threads that the program is likely to need. The Go runtime
// keeps idle threads, and dies if it needs another while the host has no process slot free.
func ReserveThreads() {
	// The cores, the launches in progress, and a few other blocking calls.
	count := min(runtime.GOMAXPROCS(0), 32) + maxLaunches + 4
	var locked, done sync.WaitGroup
	locked.Add(count)
	for range count {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
