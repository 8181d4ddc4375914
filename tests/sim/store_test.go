package sim

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/pkg/api"
)

const leaseFor = 3 * time.Second

// store stands for JetStream.
type store struct {
	streams
	copy *streams
	// beats is the heartbeat bucket, in order of writing.
	beats     []beat
	holder    *worker
	heldUntil time.Duration
}

type streams struct {
	ledger      [][]byte
	submissions []submission
	control     []core.Control
	events      []api.Event
	snapshot    *snapshot
}

type submission struct {
	core.Submission
	job *job
}

type snapshot struct {
	head ledger.Head
	data []byte
}

// beat is a heartbeat, or a worker's probe.
type beat struct {
	stored    time.Duration
	heartbeat *protocol.Heartbeat
	writer    string
	sent      time.Time
}

func (s *streams) clone() *streams {
	return &streams{slices.Clone(s.ledger), slices.Clone(s.submissions), slices.Clone(s.control), slices.Clone(s.events), s.snapshot}
}

// appendLedger reports false if the fence refuses the record.
func (w *world) appendLedger(record []byte, after uint64) bool {
	if after != uint64(len(w.store.ledger)) {
		w.seen["fenced"]++
		return false
	}
	w.store.ledger = append(w.store.ledger, record)
	w.audit(len(w.store.ledger) - 1)
	return true
}

func (w *world) appendControl(m core.Control) {
	m.Seq = uint64(len(w.store.control) + 1)
	if *verbose && len(m.Replicas) > 0 {
		w.logf("%s reports %v", m.Sender, m.Replicas)
	}
	w.store.control = append(w.store.control, m)
	w.news()
}

func (w *world) appendBeat(b beat) {
	b.stored = w.now
	w.store.beats = append(w.store.beats, b)
	w.news()
}

// news wakes the workers that take themselves for the writer.
func (w *world) news() {
	for _, k := range w.workers {
		if k.writing && !k.woken {
			k.woken = true
			w.after(w.upTo(5*ms), w.own(&k.node, k.step))
		}
	}
}

func (w *world) holdLease(k *worker) bool {
	if s := &w.store; s.holder == k || s.holder == nil || w.now > s.heldUntil {
		s.holder, s.heldUntil = k, w.now+leaseFor
	}
	return w.store.holder == k
}
