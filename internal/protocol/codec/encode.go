package codec

import (
	"bytes"
	"math/bits"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// This file walks structs, pointers and slices by a plan made once for each type, and leaves
// every other value to the library. The bytes are the same as the library's own.
//
// It exists for speed: the library allocates for each omitempty field that it tests, and
// Billet's structs are sparse. With the library alone, the core's BenchmarkAcceptPlaceAndEncode
// takes 1.5 times the CPU time, and 98 allocations a task in place of 16.

// encoder writes to buffer.
type encoder struct {
	*msgpack.Encoder
	buffer bytes.Buffer
}

type writeFunc func(*encoder, reflect.Value) error

type field struct {
	// key is the name in MessagePack.
	key   []byte
	index []int
	// empty is nil for a field that is never omitted.
	empty func(reflect.Value) bool
	write writeFunc
}

// writers maps a type to its writeFunc.
var writers sync.Map

func writerOf(t reflect.Type) writeFunc {
	write, known := writers.Load(t)
	if !known {
		write = plan(t, map[reflect.Type]bool{})
		writers.Store(t, write)
	}
	return write.(writeFunc)
}

func byLibrary(e *encoder, v reflect.Value) error { return e.EncodeValue(v) }

// plan leaves to the library whatever encodes itself. within has the structs that t is part of.
func plan(t reflect.Type, within map[reflect.Type]bool) writeFunc {
	if encodesItself(t) {
		return byLibrary
	}
	switch t.Kind() { //nolint:exhaustive // The rest is the library's.
	case reflect.String:
		return func(e *encoder, v reflect.Value) error { return e.EncodeString(v.String()) }
	case reflect.Int, reflect.Int64:
		return func(e *encoder, v reflect.Value) error { return e.EncodeInt(v.Int()) }
	case reflect.Uint64:
		return func(e *encoder, v reflect.Value) error { return e.EncodeUint(v.Uint()) }
	case reflect.Pointer:
		return planPointer(plan(t.Elem(), within))
	case reflect.Slice:
		if t.Elem().Kind() != reflect.Uint8 {
			return planSlice(plan(t.Elem(), within))
		}
	case reflect.Struct:
		if within[t] {
			return func(e *encoder, v reflect.Value) error { return writerOf(t)(e, v) }
		}
		within[t] = true
		defer delete(within, t)
		return planStruct(t, within)
	}
	return byLibrary
}

func encodesItself(t reflect.Type) bool {
	for _, method := range []string{"EncodeMsgpack", "MarshalMsgpack", "MarshalBinary", "MarshalText"} {
		if _, has := reflect.PointerTo(t).MethodByName(method); has {
			return true
		}
	}
	return false
}

func planPointer(write writeFunc) writeFunc {
	return func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		return write(e, v.Elem())
	}
}

func planSlice(write writeFunc) writeFunc {
	return func(e *encoder, v reflect.Value) error {
		if v.IsNil() {
			return e.EncodeNil()
		}
		err := e.EncodeArrayLen(v.Len())
		for i := 0; i < v.Len() && err == nil; i++ {
			err = write(e, v.Index(i))
		}
		return err
	}
}

// planStruct plans a struct of up to 64 fields that are all named by a tag. The library gets any other.
func planStruct(t reflect.Type, within map[reflect.Type]bool) writeFunc {
	fields, ok := planFields(nil, t, nil, within)
	if !ok || len(fields) > 64 {
		return byLibrary
	}
	return func(e *encoder, v reflect.Value) error {
		var present uint64 // a bit for each field that is written
		for i := range fields {
			if f := &fields[i]; f.empty == nil || !f.empty(v.FieldByIndex(f.index)) {
				present |= 1 << i
			}
		}
		err := e.EncodeMapLen(bits.OnesCount64(present))
		for ; present != 0 && err == nil; present &= present - 1 {
			f := &fields[bits.TrailingZeros64(present)]
			e.buffer.Write(f.key)
			err = f.write(e, v.FieldByIndex(f.index))
		}
		return err
	}
}

// planFields appends the fields of a struct that is at path. Like the library, it puts those of
// an embedded struct in its place. It reports false if a field is for the library, or a name is repeated.
func planFields(fields []field, t reflect.Type, path []int, within map[reflect.Type]bool) (_ []field, ok bool) {
	for f := range t.Fields() {
		index := slices.Concat(path, f.Index)
		if f.Anonymous && f.IsExported() && f.Tag == "" && f.Type.Kind() == reflect.Struct && !encodesItself(f.Type) {
			fields, ok = planFields(fields, f.Type, index, within)
			if !ok {
				return nil, false
			}
			continue
		}
		name, option, _ := strings.Cut(f.Tag.Get(tag), ",")
		if name == "-" {
			continue
		}
		key, _ := msgpack.Marshal(name) // A string always encodes.
		repeated := slices.ContainsFunc(fields, func(other field) bool { return bytes.Equal(other.key, key) })
		if name == "" || repeated || !plannable(f, option) {
			return nil, false
		}
		planned := field{key: key, index: index, write: plan(f.Type, within)}
		if option == "omitempty" {
			planned.empty = emptyTest(f.Type.Kind())
		}
		fields = append(fields, planned)
	}
	return fields, true
}

// plannable reports whether planStruct can write a field that has this tag option.
func plannable(f reflect.StructField, option string) bool {
	switch {
	case !f.IsExported():
		return false
	case f.Anonymous:
		return option == "noinline"
	case option == "omitempty":
		return f.Type.Kind() != reflect.Struct
	}
	return option == ""
}

func emptyTest(kind reflect.Kind) func(reflect.Value) bool {
	if kind == reflect.Slice || kind == reflect.Map || kind == reflect.String {
		return func(v reflect.Value) bool { return v.Len() == 0 }
	}
	return reflect.Value.IsZero
}
