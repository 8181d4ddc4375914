package api

import "slices"

const (
	// internFrom is the number of values below which a message has too little to share.
	internFrom = 64
	// maxInterned bounds the work spent on a message whose values all differ.
	maxInterned = 1024
)

// internTable holds what has been read from one message, so that equal values are read
// once and held once. Its keys point into the message, and its values never do.
// The zero value interns nothing.
//
// Without it, the 1,000 tasks of BenchmarkSubmission take 1.4 times the CPU time to read,
// and keep 640 bytes each in place of 346.
type internTable struct {
	texts     map[string]string
	lists     map[pathHash]interned[[]string]
	resources map[pathHash]interned[Resources]
}

// interned is a value with the tree that it was read from.
type interned[V any] struct {
	source tree
	value  V
}

func newInternTable(root tree) internTable {
	if len(root) < internFrom {
		return internTable{}
	}
	return internTable{
		texts:     map[string]string{},
		lists:     map[pathHash]interned[[]string]{},
		resources: map[pathHash]interned[Resources]{},
	}
}

// text returns a copy of text, which is the same copy each time.
func (c internTable) text(text string) string {
	if kept, known := c.texts[text]; known {
		return kept
	}
	kept := copyText(text)
	if c.texts != nil && len(c.texts) < maxInterned {
		c.texts[kept] = kept
	}
	return kept
}

// readInterned calls read, unless an equal tree has been read before without a fault.
func readInterned[V any](d *decoder, known map[pathHash]interned[V], t tree, read func(*decoder, tree) V) V {
	if known == nil {
		return read(d, t)
	}
	hash := rootHash
	for i := range t {
		hash = hash.then(step{t[i].text, i})
	}
	if earlier := known[hash]; slices.EqualFunc(earlier.source, t, sameNode) {
		return earlier.value
	}
	before := d.total
	value := read(d, t)
	if d.total == before && !d.full() && len(known) < maxInterned {
		known[hash] = interned[V]{t, value}
	}
	return value
}

func sameNode(a, b node) bool { return a.text == b.text && a.kind == b.kind && a.size == b.size }
