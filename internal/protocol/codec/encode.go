package codec

import (
	"bytes"
	"math/bits"
	"reflect"
	"strings"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// The library boxes each omitempty field to test it, and looks up each value's type, which
// for Billet's sparse structs costs more than the rest of a placement. So plain structs, and
// the pointers and slices that lead to them, are walked here by a plan for their type. The
// bytes are the library's either way.

// encoder writes to buffer.
type encoder struct {
	*msgpack.Encoder
	buffer bytes.Buffer
}

type writeFunc func(*encoder, reflect.Value) error

type field struct {
	// key is the name in MessagePack.
	key   []byte
	index int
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
	for _, method := range []string{"EncodeMsgpack", "MarshalMsgpack", "MarshalBinary", "MarshalText"} {
		if _, has := reflect.PointerTo(t).MethodByName(method); has {
			return byLibrary
		}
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

// planStruct takes on a struct of up to 64 fields that are all named by a tag, with at most the omitempty option.
func planStruct(t reflect.Type, within map[reflect.Type]bool) writeFunc {
	var fields []field
	for f := range t.Fields() {
		name, option, _ := strings.Cut(f.Tag.Get(tag), ",")
		kind, omitEmpty := f.Type.Kind(), option == "omitempty"
		if name == "-" {
			continue
		}
		if name == "" || !f.IsExported() || len(fields) == 64 || f.Anonymous != (option == "noinline") ||
			option != "" && !omitEmpty && !f.Anonymous || omitEmpty && kind == reflect.Struct {
			return byLibrary
		}
		key, _ := msgpack.Marshal(name) // A string always encodes.
		planned := field{key: key, index: f.Index[0], write: plan(f.Type, within)}
		if omitEmpty && (kind == reflect.Slice || kind == reflect.Map || kind == reflect.String) {
			planned.empty = func(v reflect.Value) bool { return v.Len() == 0 }
		} else if omitEmpty {
			planned.empty = reflect.Value.IsZero
		}
		fields = append(fields, planned)
	}
	return func(e *encoder, v reflect.Value) error {
		var present uint64
		for i := range fields {
			if f := &fields[i]; f.empty == nil || !f.empty(v.Field(f.index)) {
				present |= 1 << i
			}
		}
		err := e.EncodeMapLen(bits.OnesCount64(present))
		for ; present != 0 && err == nil; present &= present - 1 {
			f := &fields[bits.TrailingZeros64(present)]
			e.buffer.Write(f.key)
			err = f.write(e, v.Field(f.index))
		}
		return err
	}
}
