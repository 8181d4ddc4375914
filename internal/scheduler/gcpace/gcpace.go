// Package gcpace sets how far a server's heap may grow between collections.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Go lets a heap double. A small one is then collected many times in one burst of tasks,
// and a pool of a million tasks takes twice the memory that it needs.
const (
	leastRoom, ampleRoom = 64 << 20, 256 << 20
	leastPercent         = 40
	// mostPercent gives leastRoom at the start, as the first collection is due at 4 MiB times this.
	mostPercent = 100 * leastRoom / (4 << 20)
)

// Start paces the collector for the rest of the process's life, unless GOGC does.
func Start() {
	if os.Getenv("GOGC") == "" {
		adjust(struct{}{})
	}
}

// adjust runs after each collection.
func adjust(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(percent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), adjust, struct{}{})
}

func percent(live uint64) int {
	room := min(max(live, leastRoom), ampleRoom)
	return int(min(max(100*room/max(1, live), leastPercent), mostPercent))
}
