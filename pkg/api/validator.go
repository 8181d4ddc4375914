package api

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
)

// validator applies the rules to Go values, whether decoded or built.
type validator struct {
	*report
	// source and undecoded come from the decoder, and are nil for built values.
	source    tree
	undecoded map[pathHash]bool
}

func (v *validator) fail(format string, args ...any) { v.record(false, format, args...) }

// record notes a fault at the current path, in its last name if atKey is set.
func (v *validator) record(atKey bool, format string, args ...any) {
	if v.full() || v.underUndecoded() {
		return
	}
	var at position
	if v.source != nil && v.room > 0 {
		at = v.source.locate(v.path, atKey)
	}
	v.add(at, format, args...)
}

func (v *validator) underUndecoded() bool {
	hash := rootHash
	for _, s := range v.path {
		if v.undecoded[hash] {
			return true
		}
		hash = hash.then(s)
	}
	return v.undecoded[hash]
}

// refused reports whether the decoder could not read a field, which then only seems absent.
func (v *validator) refused(name string) bool {
	if len(v.undecoded) == 0 {
		return false
	}
	v.enter(name)
	defer v.leave()
	return v.underUndecoded()
}

func (v *validator) failField(name, format string, args ...any) {
	v.enter(name)
	v.fail(format, args...)
	v.leave()
}

func (v *validator) refuse(name string, broken bool, message string) {
	if broken {
		v.failField(name, "%s", message)
	}
}

func (v *validator) check(name string, err error) {
	if err != nil {
		v.failField(name, "%v", err)
	}
}

func (v *validator) checkKey(name string, err error) {
	if err != nil {
		v.enter(name)
		v.record(true, "%v", err)
		v.leave()
	}
}

func (v *validator) checkItems(name string, items []string, check func(string) error) {
	if len(items) == 0 {
		return
	}
	if len(items) > maxItems {
		v.failField(name, tooManyNames, len(items), maxItems)
		return
	}
	v.enter(name)
	for i, item := range items {
		if v.full() {
			break
		}
		if err := check(item); err != nil {
			v.enterItem(i)
			v.fail("%v", err)
			v.leave()
		}
	}
	v.leave()
}

// checkEntries visits m in the order of its names, so that equal values give equal faults.
func checkEntries[V any](v *validator, name string, m map[string]V, visit func(name string, value V)) {
	if len(m) == 0 {
		return
	}
	if len(m) > maxEntries {
		v.failField(name, tooManyNames, len(m), maxEntries)
		return
	}
	names := make([]string, 0, 8)
	for name := range m {
		names = append(names, name)
	}
	slices.Sort(names)
	v.enter(name)
	for _, name := range names {
		if v.full() {
			break
		}
		visit(name, m[name])
	}
	v.leave()
}

// word checks an optional field that holds a name.
func (v *validator) word(field, value string) {
	if value != "" {
		v.check(field, checkWord(field, value, ""))
	}
}

func (v *validator) between(field string, n, least, most int) {
	if n < least || n > most {
		v.failField(field, "%d is out of range: use %d to %d", n, least, most)
	}
}

// optional is between for a field whose zero stands for absent.
func (v *validator) optional(field string, n, least, most int) {
	if n != 0 {
		v.between(field, n, least, most)
	}
}

// checkText refuses what a process cannot be given. It does not repeat the text, which may be a secret.
func checkText(text string) error {
	switch {
	case printableASCII(text):
		return nil
	case !utf8.ValidString(text):
		return errors.New("the text is not valid UTF-8: encode it as UTF-8, or as base64 if it is binary")
	case strings.IndexByte(text, 0) >= 0:
		return errors.New("the text contains a NUL character: remove it")
	}
	return nil
}
