package rpc

import (
	"container/list"
	"slices"
	"sync"

	"github.com/billet-sched/billet/pkg/activity"
)

// A history holds up to historyWeight, which is counted in attempts and comes to some tens of
// megabytes. One context gets at most contextWeight of that, in at most contextRecords records.
const (
	historyWeight  = 100_000
	contextWeight  = historyWeight / 8
	contextRecords = 100
)

// history is a least-recently-used cache of activity records by context. It keeps
// them after the context has ended.
type history struct {
	mu       sync.Mutex
	contexts map[string]*list.Element
	// recent has a *contextLog for each context, the least recently added to first.
	recent list.List
	weight int
}

type contextLog struct {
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
		h.contexts[r.Context] = h.recent.PushBack(&contextLog{context: r.Context})
	}
	h.recent.MoveToBack(h.contexts[r.Context])
	t := h.recent.Back().Value.(*contextLog)
	h.weight -= t.weight
	t.records = append(t.records, r)
	t.weight += weigh(r)
	for len(t.records) > contextRecords || len(t.records) > 1 && t.weight > contextWeight {
		t.weight -= weigh(t.records[0])
		t.records = slices.Delete(t.records, 0, 1)
	}
	h.weight += t.weight
	for h.weight > historyWeight && h.recent.Len() > 1 {
		oldest := h.recent.Remove(h.recent.Front()).(*contextLog)
		h.weight -= oldest.weight
		delete(h.contexts, oldest.context)
	}
}

// prepend adds records that are older than any that it has.
func (h *history) prepend(older []*activity.Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for e := h.recent.Front(); e != nil; e = e.Next() {
		older = append(older, e.Value.(*contextLog).records...)
	}
	h.recent.Init()
	h.contexts = nil
	h.weight = 0
	for _, r := range older {
		h.push(r)
	}
}

func (h *history) of(context string) []*activity.Record {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.contexts[context]; e != nil {
		return slices.Clone(e.Value.(*contextLog).records)
	}
	return nil
}
