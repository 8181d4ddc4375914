package api

import (
	"cmp"
	"iter"
	"reflect"
	"strings"
)

// decoder turns a tree into Go values. It refuses what those cannot express,
// such as an unknown field or a list in place of text. Every rule that a Go
// value can break is the validator's.
type decoder struct {
	report
	purpose  Purpose
	interned internTable
	// undecoded holds the paths that could not be read. The validator skips them,
	// or it would also refuse the zero values left there.
	undecoded map[pathHash]bool
}

// fail records a fault at the current path, which the validator then skips.
func (d *decoder) fail(at tree, format string, args ...any) {
	d.add(at[0].position, format, args...)
	d.skipValidation()
}

func (d *decoder) skipValidation() {
	if d.undecoded == nil {
		d.undecoded = map[pathHash]bool{}
	}
	hash := rootHash
	for _, s := range d.path {
		hash = hash.then(s)
	}
	d.undecoded[hash] = true
}

// entries visits a map until the report is full.
func (d *decoder) entries(t tree) iter.Seq2[tree, tree] {
	return func(yield func(key, value tree) bool) {
		for key, value := range t.pairs() {
			if d.full() || !yield(key, value) {
				return
			}
		}
	}
}

// within refuses a list or a map that is too long, before any of it is read.
func (d *decoder) within(t tree, n, limit int) bool {
	if n > limit {
		d.fail(t, tooManyNames, n, limit)
	}
	return n <= limit
}

func (d *decoder) expect(t tree, k kind, wanted string) bool {
	if t[0].kind != k {
		d.fail(t, "expected %s, found %s", wanted, t.describe())
	}
	return t[0].kind == k
}

const givenTwice = "given twice: keep one"

func (d *decoder) unknownField(key tree, fs *fields) {
	typed := key[0].text
	// A NAME=value or NAME:value that was meant for env may hold a secret, so its value is cut off.
	if i := strings.IndexAny(typed, "=:"); i >= 0 {
		typed = typed[:i+1] + "..."
	}
	if d.room <= 0 || d.limit < maxFaults {
		// Finding a suggestion is slow, so skip it once faults are being dropped.
		d.add(key[0].position, "unknown field %s", quote(typed))
		return
	}
	names := make([]string, len(fs.readable))
	for i, f := range fs.readable {
		names[i] = f.name
	}
	meant := nearest(typed, names)
	if meant == "" {
		d.add(key[0].position, "unknown field %s: use %s", quote(typed), alternatives(names))
		return
	}
	d.add(key[0].position, "unknown field %s: did you mean %q?", quote(typed), meant)
	d.enter(meant)
	d.skipValidation()
	d.leave()
}

// structs reads a list of maps, such as tasks, into a slice.
func (d *decoder) structs(t tree, into reflect.Value, item *fields, o options) {
	if !d.expect(t, kindList, `a list (in YAML, each item starts with "- ")`) || len(t) == 1 {
		return
	}
	n := t.count()
	if limit := cmp.Or(o.maxItems, maxTasks); n > limit {
		d.fail(t, tooManyItems, n, limit)
		return
	}
	// A long list is allocated in full only after its first items have been read.
	into.Grow(min(n, 1024))
	for i, child := range t.children() {
		if d.full() {
			break
		}
		if i == into.Cap() {
			into.Grow(n - i)
		}
		into.SetLen(i + 1)
		if o.item != nil {
			into.Index(i).Set(reflect.ValueOf(o.item))
		}
		d.enterItem(i)
		if o.shortFor != "" && isText(child) {
			f := item.readable[item.find(o.shortFor)]
			f.read(d, child, into.Index(i).Field(f.index))
		} else {
			item.read(d, child, into.Index(i))
		}
		d.leave()
	}
}

// decodeMap reads a map whose names the user chooses.
func decodeMap[V any](d *decoder, t tree, wanted string, read func(d *decoder, name string, value tree) V) map[string]V {
	if !d.expect(t, kindMap, wanted) || len(t) == 1 || !d.within(t, t.count()/2, maxEntries) {
		return nil
	}
	m := map[string]V{}
	for key, value := range d.entries(t) {
		name, ok := d.key(key)
		if !ok {
			continue
		}
		d.enter(name)
		if _, twice := m[name]; twice {
			d.add(key[0].position, givenTwice)
		} else {
			m[d.interned.text(name)] = read(d, name, value)
		}
		d.leave()
	}
	return m
}

// isText includes a YAML null that is spelled out, as in [ls, ~].
func isText(t tree) bool { return t[0].kind == kindScalar || t[0].kind == kindNull && t[0].text != "" }

func isBlank(t tree) bool { return t[0].kind == kindNull && t[0].text == "" }

func (d *decoder) key(t tree) (string, bool) {
	if !isText(t) {
		d.add(t[0].position, "expected a name, found %s: quote text that starts with { or [", t.describe())
	}
	return t[0].text, isText(t)
}
