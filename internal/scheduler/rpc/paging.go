package rpc

import (
	"cmp"
	"iter"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// page says when a list has to end for its answer to fit a message.
type page struct{ items, room int }

func (s *Server) newPage() *page { return &page{room: s.pageBytes()} }

func (s *Server) pageBytes() int { return transport.PartSize(s.Conn) / 2 }

// fits counts an item, and reports whether the page has room for it. The first always fits.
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

// pageIndex reads the Page of a list that is paged by index.
func pageIndex(page string) (index int, ok bool) {
	n, err := strconv.ParseUint(cmp.Or(page, "0"), 10, 31)
	return int(n), err == nil
}

func badPage(page, list string) error {
	return failure(protocol.BadQuery, "%q is not a page of %s", page, list)
}

// fillFrom is fill for a list that is paged by index. It returns the next Page, or "".
func fillFrom[T any](p *page, all []T, from int) (taken []T, next string) {
	taken, more := fill(p, slices.Values(all[min(from, len(all)):]))
	if more {
		next = strconv.Itoa(from + len(taken))
	}
	return taken, next
}
