package filestore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const chunkSize, window = 384 << 10, 8

// BenchmarkPut puts incompressible chunks of the usual size over NATS, while the ledger takes
// a record every 10 ms. With -benchtime 2731x it stores 1 GiB.
func BenchmarkPut(b *testing.B) {
	w := newWorld(b, streams.FileLimits{}).run()
	must(w.client("ann").Missing(b.Context(), nil))
	nc := must(bus.Connect(w.url, bus.AsClient("ann")))
	defer nc.Close()
	content := noise(1, chunkSize)
	requests := make([][]byte, b.N)
	for i := range requests {
		binary.BigEndian.PutUint64(content, uint64(i))
		request := protocol.PutRequest{Chunk: files.Sum(content), Data: files.Compress(content)}
		request.Version = protocol.Version
		requests[i] = codec.MustMarshal(&request)
	}

	var appends []time.Duration
	var appending sync.WaitGroup
	ctx, stop := context.WithCancel(b.Context())
	appending.Go(func() {
		for seq := uint64(0); wakeup.Sleep(ctx, 10*time.Millisecond); seq++ {
			began := time.Now()
			if w.streams.AppendLedger(ctx, []byte("a commit"), seq) == nil {
				appends = append(appends, time.Since(began))
			}
		}
	})
	b.SetBytes(chunkSize)
	b.ResetTimer()
	var putting errgroup.Group
	putting.SetLimit(window)
	for _, request := range requests {
		putting.Go(func() error {
			for {
				reply, err := nc.RequestWithContext(ctx, testPool.Query("ann", protocol.OpFilesPut.Name()), request)
				if err == nil {
					_, err = protocol.OpFilesPut.DecodeReply(reply.Data)
				}
				if refusal, ok := errors.AsType[*protocol.Failure](err); !ok || refusal.Code != protocol.Behind {
					return err
				}
			}
		})
	}
	err := putting.Wait()
	b.StopTimer()
	stop()
	appending.Wait()
	check(b, err)
	if slices.Sort(appends); len(appends) > 0 {
		b.ReportMetric(appends[len(appends)*99/100].Seconds()*1000, "ledger-p99-ms")
	}
}

// BenchmarkStream is the ceiling for BenchmarkPut: it writes messages of the same size straight to the stream.
func BenchmarkStream(b *testing.B) {
	w := newWorld(b, streams.FileLimits{})
	stream := must(w.streams.EnsureFiles(b.Context(), 0))
	content := noise(1, chunkSize)
	b.SetBytes(chunkSize)
	b.ResetTimer()
	var putting errgroup.Group
	putting.SetLimit(window)
	for i := range b.N {
		putting.Go(func() error { return stream.Put(b.Context(), fmt.Sprint("00.", i), content) })
	}
	check(b, putting.Wait())
}
