package scheduler

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// stalledAfter is how long a watch may go without a probe before it is replaced.
const stalledAfter = 3 * time.Second

// A probe is padded to outweigh any heartbeat, within these sizes. So a store that has
// no room for heartbeats refuses the probes too, and no host is taken for silent.
const (
	leastProbeSize = 2 << 10
	mostProbeSize  = 64 << 10
	// envelopeSize allows for a heartbeat's subject and headers.
	envelopeSize = 512
)

// watchHosts feeds heartbeats to the core, and the probes that show it how far
// it has seen.
func (w *writer) watchHosts(ctx context.Context) error {
	// A probe carries its time as an offset from epoch, to stay on the monotonic clock.
	epoch := time.Now()
	var probeSize atomic.Int64
	probeSize.Store(leastProbeSize)
	var probing sync.WaitGroup
	defer probing.Wait()
	probing.Go(func() {
		for ok := true; ok; ok = wakeup.Sleep(ctx, core.ProbeInterval) {
			w.probe(ctx, fmt.Appendf(nil, "%s %-*d", w.term, probeSize.Load(), time.Since(epoch)))
		}
	})
	complaints := w.Log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute})
	for ok := true; ok; ok = wakeup.Sleep(ctx, retryPause) {
		err := w.watch(ctx, epoch, &probeSize, complaints)
		if ctx.Err() == nil {
			complaints.Warn().Err(err).Msg("cannot see heartbeats; no host is judged meanwhile")
		}
		// The bucket may be gone, if it was in memory.
		if _, err := w.open(ctx); err != nil {
			w.Log.Debug().Err(err).Msg("cannot recreate the heartbeat bucket")
		}
	}
	return ctx.Err()
}

// probe sends one probe. A store that has room only now and then may take most probes and none of
// one host's heartbeats. So a refusal is followed by a gap, after which every host's silence counts afresh.
func (w *writer) probe(ctx context.Context, data []byte) {
	asking, cancel := context.WithTimeout(ctx, core.ProbeInterval)
	defer cancel()
	err := w.store.Probe(asking, w.ID, data)
	if err != nil {
		w.Log.Debug().Err(err).Msg("cannot probe the heartbeat bucket")
	}
	if noRoom(err) {
		wakeup.Sleep(ctx, core.BlindAfter)
	}
}

func (w *writer) watch(ctx context.Context, epoch time.Time, probeSize *atomic.Int64, complaints zerolog.Logger) error {
	watching, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(stalledAfter, cancel)
	defer watchdog.Stop()
	// Only what is recent: an old entry would bring back a host that is gone.
	for beat, err := range w.store.Beats(watching, w.HostTimeout/4) {
		if err != nil {
			return err
		}
		in := input{weight: 1}
		if offset, ours := strings.CutPrefix(string(beat.Data), w.term+" "); ours && beat.Worker == w.ID {
			if ns, err := strconv.ParseInt(strings.TrimSpace(offset), 10, 64); err == nil {
				in.feed = func(s *core.State) { s.Probed(epoch.Add(time.Duration(ns))) }
			}
		} else if beat.Host != "" {
			if heartbeat, err := readHeartbeat(beat); err != nil {
				complaints.Warn().Err(err).Str("host", beat.Host).Msg("ignoring a heartbeat")
			} else {
				in.feed = func(s *core.State) { s.Heartbeat(heartbeat) }
				size := min(len(beat.Data)+envelopeSize, mostProbeSize)
				probeSize.Store(max(probeSize.Load(), int64(size)))
			}
		}
		// Time spent waiting for the loop is no stall of the watch.
		watchdog.Stop()
		if in.feed != nil && !send(ctx, w.urgent, in) {
			break
		}
		watchdog.Reset(stalledAfter)
	}
	return ctx.Err()
}

// The largest instance id, and the largest memory whose percentages cannot overflow.
const maxInstance, maxMemory = 128, 1 << 56

func readHeartbeat(beat streams.Beat) (*protocol.Heartbeat, error) {
	h := new(protocol.Heartbeat)
	if err := protocol.Decode(beat.Data, h, &h.Version); err != nil {
		return nil, err
	}
	switch m := h.Memory; {
	case h.Host.ID != beat.Host:
		return nil, errors.New("it describes another host than its key names")
	case h.Instance == "" || len(h.Instance) > maxInstance || len(h.Term) > maxInstance:
		return nil, errors.New("it has no valid instance id or term")
	case h.Interval < 0 || h.Interval > maxHostTimeout:
		return nil, errors.New("its interval is out of range")
	case m != nil && (m.Used < 0 || m.Used > maxMemory || m.Total > maxMemory):
		return nil, errors.New("its measurement of memory is out of range")
	}
	return h, h.Host.Validate()
}
