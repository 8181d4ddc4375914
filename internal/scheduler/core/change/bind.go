package change

import (
	"fmt"
	"reflect"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// kind is a row of the table of kinds.
type kind struct {
	name   Kind
	events eventRule
	new    func() Change
}

func row[T any, P interface {
	*T
	Change
}](name api.EventKind, events eventRule) *kind {
	return &kind{name: Kind(name), events: events, new: func() Change { return P(new(T)) }}
}

type table struct {
	byName map[Kind]*kind
	byType map[reflect.Type]*kind
}

func newTable(rows ...*kind) table {
	t := table{byName: map[Kind]*kind{}, byType: map[reflect.Type]*kind{}}
	for _, k := range rows {
		t.byName[k.name] = k
		t.byType[reflect.TypeOf(k.new())] = k
	}
	return t
}

// Encode fills an empty record with a change.
func (r *Record) Encode(c Change) {
	k := kinds.byType[reflect.TypeOf(c)]
	if k == nil {
		panic(fmt.Sprintf("%T has no row in the table of kinds", c))
	}
	r.Kind = k.name
	c.bind(&binder{Record: r})
}

// Decode returns the change that a record holds.
func (r *Record) Decode() (Change, error) {
	k := kinds.byName[r.Kind]
	if k == nil {
		return nil, fmt.Errorf("unknown change %q: a newer Billet wrote this ledger", r.Kind)
	}
	c := k.new()
	b := binder{Record: r, decoding: true}
	c.bind(&b)
	if b.incomplete {
		return nil, fmt.Errorf("%s, task %q, host %q: it lacks a part", r.Kind, r.Task, r.Host)
	}
	return c, nil
}

// binder copies fields between a change and its record. One list of links serves both
// directions, so that what is written and what is read cannot drift apart.
type binder struct {
	*Record
	decoding   bool
	incomplete bool
}

func link[T any](b *binder, field, stored *T) {
	if b.decoding {
		*field = *stored
	} else {
		*stored = *field
	}
}

// linkRequired is link for a pointer that must not be nil.
func linkRequired[T any](b *binder, field, stored **T) {
	link(b, field, stored)
	if *field == nil {
		b.incomplete = true
	}
}

// linkTime stores the zero time as nil.
func linkTime(b *binder, field *time.Time, stored **time.Time) {
	switch {
	case b.decoding && *stored != nil:
		*field = **stored
	case !b.decoding && !field.IsZero():
		*stored = new(*field)
	}
}

// nested returns a part of the record that the kind must have, and makes it when encoding.
func nested[T any](b *binder, stored **T) *T {
	if *stored != nil {
		return *stored
	}
	part := new(T)
	if b.decoding {
		b.incomplete = true
	} else {
		*stored = part
	}
	return part
}
