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

// The core may take a host for silent only if the writer can see heartbeats at all. So the
// writer puts probes in the heartbeat bucket. When one comes back, the writer has seen every
// heartbeat that was stored before it, and the core judges silences up to that time only.

const (
	// watchTimeout is how long a watch may go without a probe before it is replaced.
	watchTimeout = 3 * time.Second
	// A probe is padded to be larger than any heartbeat, within these sizes. So a store that has
	// no room for heartbeats refuses the probes too, and no host is taken for silent.
	minProbeSize = 2 << 10
	maxProbeSize = 64 << 10
	// envelopeSize allows for a heartbeat's subject and headers.
	envelopeSize = 512

	// maxIDLength bounds a heartbeat's instance id and term.
	maxIDLength = 128
	// maxMemory is the most whose percentages cannot overflow.
	maxMemory = 1 << 56
)

// heartbeatWatcher feeds heartbeats and returned probes to the loop.
type heartbeatWatcher struct {
	*writer
	// A probe carries its time as an offset from epoch, to stay on the monotonic clock.
	epoch      time.Time
	probeSize  atomic.Int64
	sampledLog zerolog.Logger
}

func (w *writer) watchHeartbeats(ctx context.Context) error {
	h := &heartbeatWatcher{writer: w, epoch: time.Now(), sampledLog: w.sampled(5)}
	h.probeSize.Store(minProbeSize)
	var probing sync.WaitGroup
	defer probing.Wait()
	probing.Go(func() {
		for ctx.Err() == nil {
			h.sendProbe(ctx)
			wakeup.Sleep(ctx, core.ProbeInterval)
		}
	})
	for ctx.Err() == nil {
		err := h.watch(ctx)
		if ctx.Err() == nil {
			h.sampledLog.Warn().Err(err).Msg("cannot see heartbeats; no host is judged meanwhile")
		}
		// The bucket may be gone, if it was in memory.
		if _, err := w.openStore(ctx); err != nil {
			w.Log.Debug().Err(err).Msg("cannot recreate the heartbeat bucket")
		}
		wakeup.Sleep(ctx, retryPause)
	}
	return ctx.Err()
}

func (h *heartbeatWatcher) sendProbe(ctx context.Context) {
	sending, cancel := context.WithTimeout(ctx, core.ProbeInterval)
	defer cancel()
	data := fmt.Appendf(nil, "%s %-*d", h.term, h.probeSize.Load(), time.Since(h.epoch))
	err := h.store.Probe(sending, h.ID, data)
	if err != nil {
		h.Log.Debug().Err(err).Msg("cannot probe the heartbeat bucket")
	}
	// A store that has room only now and then may take most probes and none of one host's
	// heartbeats. So a refusal is followed by a gap, after which every host's silence counts afresh.
	if noRoom(err) {
		wakeup.Sleep(ctx, core.BlindAfter)
	}
}

// watch reads the bucket until that fails or stalls.
func (h *heartbeatWatcher) watch(ctx context.Context) error {
	watching, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(watchTimeout, cancel)
	defer watchdog.Stop()
	// An older entry would bring back a host that is gone.
	recent := h.HostTimeout / 4
	for beat, err := range h.store.Heartbeats(watching, recent) {
		if err != nil {
			return err
		}
		feed := h.decode(beat)
		// Time spent waiting for the loop is no stall of the watch.
		watchdog.Stop()
		if feed != nil && !send(ctx, h.urgent, input{weight: 1, feed: feed}) {
			break
		}
		watchdog.Reset(watchTimeout)
	}
	return ctx.Err()
}

// decode returns nil unless the entry is a valid heartbeat or one of this term's probes.
func (h *heartbeatWatcher) decode(beat streams.HeartbeatEntry) (feed func(*core.State)) {
	if beat.Host == "" {
		offset, thisTerm := strings.CutPrefix(string(beat.Data), h.term+" ")
		ns, err := strconv.ParseInt(strings.TrimSpace(offset), 10, 64)
		if beat.Worker != h.ID || !thisTerm || err != nil {
			return nil
		}
		return func(s *core.State) { s.Probed(h.epoch.Add(time.Duration(ns))) }
	}
	heartbeat, err := decodeHeartbeat(beat)
	if err != nil {
		h.sampledLog.Warn().Err(err).Str("host", beat.Host).Msg("ignoring a heartbeat")
		return nil
	}
	size := min(len(beat.Data)+envelopeSize, maxProbeSize)
	h.probeSize.Store(max(h.probeSize.Load(), int64(size)))
	return func(s *core.State) { s.Heartbeat(heartbeat) }
}

func decodeHeartbeat(beat streams.HeartbeatEntry) (*protocol.Heartbeat, error) {
	h := new(protocol.Heartbeat)
	if err := protocol.Decode(beat.Data, h, &h.Version); err != nil {
		return nil, err
	}
	memory := h.Memory
	switch {
	case h.Host.ID != beat.Host:
		return nil, errors.New("it describes another host than its key names")
	case h.Instance == "" || len(h.Instance) > maxIDLength || len(h.Term) > maxIDLength:
		return nil, errors.New("it has no valid instance id or term")
	case h.Interval < 0 || h.Interval > maxHostTimeout:
		return nil, errors.New("its interval is out of range")
	case memory != nil && (memory.Used < 0 || memory.Used > maxMemory || memory.Total > maxMemory):
		return nil, errors.New("its measurement of memory is out of range")
	}
	return h, h.Host.Validate()
}
