package scheduler

import (
	"container/list"
	"context"
	"slices"
	"sync"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/bus"
)

// A history's size is counted in attempts, and comes to some tens of megabytes.
const (
	historyWeight  = 100_000
	contextWeight  = historyWeight / 8
	contextRecords = 100
	// A new writer reads back so many records from the activity stream, or about so many bytes.
	inherited, inheritedBytes = 5000, 16 << 20
)

// history keeps the latest records of the contexts that were last looked at, also after their end.
type history struct {
	mu       sync.Mutex
	contexts map[string]*list.Element
	// recent has a *trail for each context, the least recently added to first.
	recent list.List
	weight int
}

type trail struct {
	context string
	records []*activity.Record
	weight  int
}

func weigh(r *activity.Record) int {
	weight := 2
	for i := range r.Attempts {
		a := &r.Attempts[i]
		weight += 1 + len(a.Reasons) + len(a.Excluded) + len(a.Alike)/8 + len(a.Diagnostic)/256
	}
	return weight
}

func (h *history) add(records []*activity.Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range records {
		h.push(r)
	}
}

func (h *history) push(r *activity.Record) {
	if h.contexts == nil {
		h.contexts = map[string]*list.Element{}
	}
	if h.contexts[r.Context] == nil {
		h.contexts[r.Context] = h.recent.PushBack(&trail{context: r.Context})
	}
	h.recent.MoveToBack(h.contexts[r.Context])
	t := h.recent.Back().Value.(*trail)
	h.weight -= t.weight
	t.records, t.weight = append(t.records, r), t.weight+weigh(r)
	for len(t.records) > contextRecords || len(t.records) > 1 && t.weight > contextWeight {
		t.weight -= weigh(t.records[0])
		t.records = slices.Delete(t.records, 0, 1)
	}
	for h.weight += t.weight; h.weight > historyWeight && h.recent.Len() > 1; {
		oldest := h.recent.Remove(h.recent.Front()).(*trail)
		h.weight -= oldest.weight
		delete(h.contexts, oldest.context)
	}
}

// precede adds records that are older than any that it has.
func (h *history) precede(older []*activity.Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for e := h.recent.Front(); e != nil; e = e.Next() {
		older = append(older, e.Value.(*trail).records...)
	}
	h.recent.Init()
	h.contexts, h.weight = nil, 0
	for _, r := range older {
		h.push(r)
	}
}

func (h *history) of(context string) []*activity.Record {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.contexts[context]; e != nil {
		return slices.Clone(e.Value.(*trail).records)
	}
	return nil
}

// inherit reads back the end of what earlier writers published, before the given pass.
func (qs *queries) inherit(ctx context.Context, pass uint64) {
	defer close(qs.inherited)
	var older []*activity.Record
	held, err := within(ctx, callLimit, func(ctx context.Context) (streams.Extent, error) { return qs.store.Extent(ctx, bus.Activity) })
	last := held.Last
	count := min(inherited, last, 1+(last+1-held.First)*inheritedBytes/max(1, uint64(held.Bytes)))
	for from, weight := last-count+1, 0; err == nil && from <= last; {
		var page []streams.Stored
		page, err = within(ctx, callLimit, func(ctx context.Context) ([]streams.Stored, error) {
			return qs.store.Read(ctx, bus.Activity, from, protocol.MaxPage, transport.PartSize(qs.Conn))
		})
		if len(page) == 0 {
			break
		}
		for _, msg := range page {
			if r := new(activity.Record); bus.Decode(msg.Data, bus.EncodingOf(msg.Header), r) == nil && r.Pass < pass {
				older, weight = append(older, r), weight+weigh(r)
			}
			from = msg.Seq + 1
		}
		for ; weight > historyWeight; older = older[1:] {
			weight, older[0] = weight-weigh(older[0]), nil
		}
	}
	if err != nil && ctx.Err() == nil {
		qs.Log.Warn().Err(err).Msg("cannot read back earlier activity records")
	}
	qs.history.precede(older)
}
