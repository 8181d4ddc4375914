package core

import (
	"bytes"
	"fmt"
	"runtime"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
	"github.com/billet-sched/billet/pkg/api"
)

const benchHosts, benchSlots, benchTasks = 1000, 50, 100_000

// busyPool returns a state in which half the tasks run and half wait, and its ledger.
func busyPool() (s *State, ledger [][]byte) {
	w := newWorld(func(format string, args ...any) { panic(fmt.Sprintf(format, args...)) })
	s, ledger = w.writer, w.ledger
	step := func(feed func()) {
		s.Begin(w.now)
		feed()
		ledger = append(ledger, codec.MustMarshal(s.Finish().Commit))
	}
	step(func() {
		for i := range benchHosts {
			host := api.Host{ID: fmt.Sprint("host-", i), Capacity: api.Resources{api.CPU: benchSlots * api.Core, api.Memory: 1 << 40}}
			s.Heartbeat(&protocol.Heartbeat{Host: host, Instance: "i"})
		}
	})
	for n := 0; n < benchTasks; {
		var doc api.Document
		for ; len(doc.Tasks) < 1000; n++ {
			doc.Tasks = append(doc.Tasks, api.Task{
				ID: fmt.Sprint("task-", n), Command: []string{"work", fmt.Sprint(n)}, Resources: api.Resources{api.Memory: api.Quantity(1+n%16) << 28},
			})
		}
		step(func() { s.Submit(Submission{Seq: uint64(n), Client: "ann", Documents: []api.Decoded{{Document: doc}}}) })
	}
	return s, ledger
}

func perTask(b *testing.B) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*benchTasks), "ns/task")
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func BenchmarkAcceptPlaceAndEncode(b *testing.B) {
	for b.Loop() {
		busyPool()
	}
	perTask(b)
	before := liveHeap()
	s, _ := busyPool()
	b.ReportMetric((liveHeap()-before)/benchTasks, "B/task")
	runtime.KeepAlive(s)
}

func BenchmarkReplay(b *testing.B) {
	_, ledger := busyPool()
	w, size := newWorld(b.Fatalf), 0
	for b.Loop() {
		follower := New(testConfig)
		for _, stored := range ledger {
			w.replay(follower, stored)
			size += len(stored)
		}
	}
	perTask(b)
	b.ReportMetric(float64(size)/float64(b.N*benchTasks), "stored-B/task")
}

func BenchmarkSnapshot(b *testing.B) {
	s, _ := busyPool()
	stored := newWorld(b.Fatalf).encoded(s)
	b.Run("copy", func(b *testing.B) {
		for b.Loop() {
			s.Snapshot()
		}
		perTask(b)
	})
	b.Run("check", func(b *testing.B) {
		for b.Loop() {
			if _, _, err := snapshot.Check(bytes.NewReader(stored)); err != nil {
				b.Fatal(err)
			}
		}
		perTask(b)
	})
	b.Run("restore", func(b *testing.B) {
		for b.Loop() {
			if _, err := Restore(testConfig, bytes.NewReader(stored)); err != nil {
				b.Fatal(err)
			}
		}
		perTask(b)
		b.ReportMetric(float64(len(stored))/benchTasks, "stored-B/task")
	})
}
