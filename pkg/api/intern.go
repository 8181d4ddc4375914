package api

import "slices"

const (
	// shareFrom is the number of values below which a message has too little to share.
	shareFrom = 64
	// maxShared bounds the work spent on a message whose values all differ.
	maxShared = 1024
)

// commons holds what has been read from one message, so that equal values are read
// once and held once. Its keys point into the message, and its values never do.
type commons struct {
	texts     map[string]string
	lists     map[pathHash]common[[]string]
	resources map[pathHash]common[Resources]
}

type common[V any] struct {
	source tree
	value  V
}

// newCommons returns the zero value, which shares nothing, for a small message.
func newCommons(root tree) commons {
	if len(root) < shareFrom {
		return commons{}
	}
	return commons{map[string]string{}, map[pathHash]common[[]string]{}, map[pathHash]common[Resources]{}}
}

func (c commons) keep(text string) string {
	kept, known := c.texts[text]
	if !known {
		if kept = keep(text); c.texts != nil && len(c.texts) < maxShared {
			c.texts[kept] = kept
		}
	}
	return kept
}

// share is read, unless an equal tree has been read before without a fault.
func share[V any](d *decoder, known map[pathHash]common[V], t tree, read func(*decoder, tree) V) V {
	if known == nil {
		return read(d, t)
	}
	hash := rootHash
	for i := range t {
		hash = hash.then(step{t[i].text, i})
	}
	if c := known[hash]; slices.EqualFunc(c.source, t, func(a, b node) bool { return a.text == b.text && a.kind == b.kind && a.size == b.size }) {
		return c.value
	}
	before := d.total
	value := read(d, t)
	if d.total == before && !d.full() && len(known) < maxShared {
		known[hash] = common[V]{t, value}
	}
	return value
}
