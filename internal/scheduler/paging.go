package scheduler

import (
	"iter"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// page says when a list has to end for its answer to fit a message.
type page struct{ items, room int }

func (qs *queries) newPage() *page { return &page{room: transport.PartSize(qs.Conn) / 2} }

// fits counts an item in, unless the page is full.
func (p *page) fits(item any) bool {
	p.room -= len(codec.MustMarshal(item))
	p.items++
	return p.items == 1 || p.items <= protocol.MaxPage && p.room >= 0
}

// fill returns the first items that fit a page, and whether there are more.
func fill[T any](p *page, items iter.Seq[T]) (taken []T, more bool) {
	for item := range items {
		if !p.fits(item) {
			return taken, true
		}
		taken = append(taken, item)
	}
	return taken, false
}

// pageFrom is fill for a list that is paged by position. It returns the next page's, or "".
func pageFrom[T any](p *page, all []T, from int) (taken []T, next string) {
	taken, more := fill(p, slices.Values(all[min(from, len(all)):]))
	if more {
		next = strconv.Itoa(from + len(taken))
	}
	return taken, next
}
