// Package gcpace sets how far a long-running program's heap may grow between collections.
//
// Go lets a heap double. A small one is then collected many times in one burst of tasks, and a large
// one takes twice the memory that it needs. No one value of GOGC suits both, and GOMEMLIMIT needs a
// limit that Billet does not know. Against GOGC=100, the scheduler of "billet bench placement" uses
// 9% less CPU time (0.279 s for 0.306 s) and 12 MB more memory, as medians of 15 runs.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// A heap may grow by its own size, but by at least minGrowth and at most maxGrowth.
// A very large one may still grow by minPercent.
//
// Its size counts as at most twice the part that has pointers. Buffers cost a collection nothing, and those that
// an embedded server has finished with stay live for a collection or two, so room for them would only make more of them.
const (
	minGrowth  = 64 << 20
	maxGrowth  = 256 << 20
	minPercent = 40
	// maxPercent gives minGrowth at the start, when Go takes the heap to be 4 MiB.
	maxPercent = 100 * minGrowth / (4 << 20)
)

// Start paces the collector for the rest of the process's life, unless GOGC does.
func Start() {
	if os.Getenv("GOGC") == "" {
		adjust(struct{}{})
	}
}

// adjust sets the pace, and has itself called again after the next collection.
func adjust(struct{}) {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(heap)
	debug.SetGCPercent(percent(heap[0].Value.Uint64(), heap[1].Value.Uint64()))
	runtime.AddCleanup(new(*byte), adjust, struct{}{})
}

func percent(live, withPointers uint64) int {
	size := min(live, 2*withPointers)
	growth := min(max(size, minGrowth), maxGrowth)
	return int(min(max(100*growth/max(1, live), minPercent), maxPercent))
}
