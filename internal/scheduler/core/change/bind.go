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

// Codec converts between changes and records. It uses its memory again, since a pool
// takes several changes for every task. The zero value is ready.
type Codec struct {
	binder binder
	// decoded has the last change of each kind.
	decoded map[*kind]Change
}

// Encode fills an empty record with a change.
func (x *Codec) Encode(c Change, into *Record) {
	k := kinds.byType[reflect.TypeOf(c)]
	if k == nil {
		panic(fmt.Sprintf("%T has no row in the table of kinds", c))
	}
	into.Kind = k.name
	x.binder = binder{Record: into}
	c.bind(&x.binder)
	x.binder.Record = nil
}

// Decode returns the change that a record holds. It is valid until the next call.
func (x *Codec) Decode(r *Record) (Change, error) {
	k := kinds.byName[r.Kind]
	if k == nil {
		return nil, fmt.Errorf("unknown change %q: a newer Billet wrote this ledger", r.Kind)
	}
	if x.decoded == nil {
		x.decoded = map[*kind]Change{}
	}
	c := x.decoded[k]
	if c == nil {
		c = k.new()
		x.decoded[k] = c
	}
	x.binder = binder{Record: r, decoding: true}
	c.bind(&x.binder)
	if x.binder.incomplete {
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
	case b.decoding:
		*field = time.Time{}
	case !field.IsZero():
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
