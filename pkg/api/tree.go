package api

import (
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// maxValues bounds the memory that one file or message can claim: a value may
// take a byte to write, or none through a YAML alias, and takes 32 to hold.
const maxValues = 4_000_000

// planValues is the bound for a file to plan. A placement of a million replicas has
// nine million values, so a file that spells out more than maxValues may have them.
func planValues(data []byte) int { return min(max(maxValues, len(data)/4), 4*maxValues) }

// messageValues is the bound for a message. Real work takes over five bytes a value, so a
// denser message is refused before its tree costs more than a valid one of its size.
func messageValues(data []byte) int { return min(max(maxValues/4, len(data)/4), maxValues) }

type kind uint8

const (
	kindNull kind = iota
	// kindScalar is text, a number or a boolean. The field decides which.
	kindScalar
	kindList
	kindMap
	// kindOther is a value that no field takes. Its text describes it.
	kindOther
)

// position counts from 1. MessagePack has no lines, and there column only orders values.
type position struct{ line, column int32 }

type node struct {
	// text is a scalar as it was spelled, and likewise a YAML null.
	text string
	position
	// size counts the node and its descendants.
	size int32
	kind kind
}

// tree is what YAML, JSON and MessagePack have in common: a node followed by
// its descendants, depth first. A map's children are keys and values in turn.
type tree []node

func (t tree) children() iter.Seq2[int, tree] {
	return func(yield func(int, tree) bool) {
		rest := t[1:]
		for i := 0; len(rest) > 0; i++ {
			child := rest[:rest[0].size]
			if !yield(i, child) {
				return
			}
			rest = rest[len(child):]
		}
	}
}

func (t tree) pairs() iter.Seq2[tree, tree] {
	return func(yield func(key, value tree) bool) {
		for rest := t[1:]; len(rest) > 0; {
			key := rest[:rest[0].size]
			rest = rest[len(key):]
			value := rest[:rest[0].size]
			rest = rest[len(value):]
			if !yield(key, value) {
				return
			}
		}
	}
}

func (t tree) count() int {
	n := 0
	for range t.children() {
		n++
	}
	return n
}

// describe names what t is without repeating it, as it may be a secret.
func (t tree) describe() string {
	switch t[0].kind {
	case kindNull:
		return "nothing"
	case kindScalar:
		return "a single value"
	case kindList:
		return "a list"
	case kindMap:
		return "a map"
	default:
		return t[0].text
	}
}

// locate returns where path leads, or as far as it does. For a path that ends
// in a map's entry, that is the key if atKey is set, and otherwise the value.
func (t tree) locate(path []step, atKey bool) position {
	at := t[0].position
	for _, s := range path {
		key, value := t.child(s)
		if value == nil {
			break
		}
		t = value
		at = value[0].position
		if atKey {
			at = key[0].position
		}
	}
	return at
}

func (t tree) child(s step) (key, value tree) {
	if t[0].kind == kindMap {
		for key, value := range t.pairs() {
			if s.index < 0 && key[0].text == s.name {
				return key, value
			}
		}
		return nil, nil
	}
	for i, item := range t.children() {
		if i == s.index {
			return item, item
		}
	}
	return nil, nil
}

// builder grows a tree within the limits on depth and on values.
type builder struct {
	nodes tree
	open  []int // the lists and maps that are not closed yet
	limit int   // on the number of nodes
	json  jsonReader
}

// builders saves allocating a tree for each message, which would cost more than its tasks.
var builders = sync.Pool{New: func() any { return new(builder) }}

// maxPooledValues keeps one large message from holding its memory afterwards.
const maxPooledValues = 1 << 18

// release returns b to the pool. Its tree must not be used afterwards.
func (b *builder) release() {
	if cap(b.nodes) <= maxPooledValues {
		clear(b.nodes)
		b.nodes = b.nodes[:0]
		b.open = b.open[:0]
		builders.Put(b)
	}
}

// expect makes room for n values in one step, or refuses them before any is held.
func (b *builder) expect(n int) error {
	if n > b.limit {
		return tooManyValues(position{}, b.limit)
	}
	b.nodes = slices.Grow(b.nodes, n)
	return nil
}

// add appends n. After a list or a map come its children, and then close.
func (b *builder) add(n node) error {
	if len(b.nodes) >= b.limit {
		return tooManyValues(n.position, b.limit)
	}
	if n.kind == kindList || n.kind == kindMap {
		if len(b.open) == codec.MaxDepth {
			return tooDeep(n.position)
		}
		b.open = append(b.open, len(b.nodes))
	}
	if len(b.nodes) == cap(b.nodes) {
		// Doubling leaves a fifth of the garbage that append's smaller steps would.
		b.nodes = slices.Grow(b.nodes, min(len(b.nodes), b.limit-len(b.nodes)))
	}
	n.size = 1
	b.nodes = append(b.nodes, n)
	return nil
}

func (b *builder) close() {
	last := len(b.open) - 1
	b.nodes[b.open[last]].size = int32(len(b.nodes) - b.open[last])
	b.open = b.open[:last]
}

func tooManyValues(at position, limit int) error {
	return unreadable(at, fmt.Sprintf("more than %d values: split the work into several submissions", limit))
}

func tooDeep(at position) error {
	return unreadable(at, fmt.Sprintf("lists and maps nest deeper than %d levels, which no field needs", codec.MaxDepth))
}
