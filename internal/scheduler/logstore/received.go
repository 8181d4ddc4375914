package logstore

import (
	"maps"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/logbatch"
)

const (
	// maxReceived is what one attempt's pages may add up to. It allows for the order of writing,
	// which can take several times as much as the output.
	maxReceived = 8 * protocol.MaxStoredOutput
	// minCharge bounds the number of pages that fit in that.
	minCharge = 4 << 10
	// rememberedAttempts is the least number of attempts that a writer remembers.
	rememberedAttempts = 64 << 10
)

// received is what this writer has stored of one attempt. With it, a repeated
// page is not stored twice, and no host can store without end for one attempt.
type received struct {
	end, charged int64
	done         bool
}

// with returns the state after a page, and whether the page is to be stored.
func (r received) with(page protocol.LogPage) (received, bool) {
	out := page.Output
	next := received{end: end(out), charged: r.charged + int64(max(logbatch.Size(page), minCharge)), done: out.Done}
	return next, !r.done && (next.end > r.end || next.done) && next.charged <= maxReceived
}

// receivedPages has the latest attempts by key. Its zero value is ready to use.
type receivedPages struct{ recent, older map[string]received }

func (p *receivedPages) get(key string) received {
	if r, ok := p.recent[key]; ok {
		return r
	}
	return p.older[key]
}

func (p *receivedPages) set(updates map[string]received) {
	if p.recent == nil || len(p.recent) >= rememberedAttempts {
		p.older = p.recent
		p.recent = map[string]received{}
	}
	maps.Copy(p.recent, updates)
}
