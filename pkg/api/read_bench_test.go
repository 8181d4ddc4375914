package api

import (
	"encoding/json"
	"fmt"
	"runtime"
	"testing"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// sweep has tasks with ids of their own, and forty sizes between them.
func sweep(n int) Document {
	var doc Document
	for i := range n {
		doc.Tasks = append(doc.Tasks, Task{
			ID: fmt.Sprintf("train-%06d", i), Command: []string{"./train", "--fast"},
			Resources: Resources{CPU: Quantity(1000 + i%8*250), Memory: Quantity(1+i%5) << 30, GPU: 500},
		})
	}
	return doc
}

func perTask(b *testing.B, tasks int) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tasks), "ns/task")
}

func liveHeap() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc)
}

func BenchmarkSubmission(b *testing.B) {
	for _, n := range []int{1, 1000} {
		doc := sweep(n)
		asJSON, _ := json.Marshal(doc)
		for enc, data := range map[Encoding][]byte{JSON: asJSON, MessagePack: codec.MustMarshal(doc)} {
			b.Run(fmt.Sprintf("read/%s/%d", enc, n), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if read, err := ReadMessage(data, enc); err != nil || read[0].Err != nil {
						b.Fatal(read, err)
					}
				}
				perTask(b, n)
				kept, before := make([][]Decoded, 20_000/n), liveHeap()
				for i := range kept {
					kept[i], _ = ReadMessage(data, enc)
				}
				b.ReportMetric(float64(liveHeap()-before)/20_000, "kept-B/task")
				runtime.KeepAlive(kept)
			})
		}
		b.Run(fmt.Sprintf("validate/%d", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := doc.Validate(ForSubmit); err != nil {
					b.Fatal(err)
				}
			}
			perTask(b, n)
		})
		b.Run(fmt.Sprintf("encode/%d", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				codec.MustMarshal(doc)
			}
			perTask(b, n)
		})
	}
}
