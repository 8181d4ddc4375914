package codec

import (
	"reflect"
	"strings"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
)

// The library boxes each omitempty field to test it, which for Billet's sparse
// structs costs more than the rest of a placement. So plain structs, and the
// pointers and slices that lead to them, are walked here. Every other value is
// the library's, and the bytes are the same either way.

type field struct {
	name      string
	index     int
	omitEmpty bool
}

// plans maps a struct type to its []field, which is nil if the type is not plain.
var plans sync.Map

func planOf(t reflect.Type) []field {
	plan, known := plans.Load(t)
	if !known {
		plan = makePlan(t)
		plans.Store(t, plan)
	}
	return plan.([]field)
}

// makePlan accepts a struct without methods that encode it, whose fields are all
// named by a tag with at most the omitempty option.
func makePlan(t reflect.Type) (plan []field) {
	for _, method := range []string{"EncodeMsgpack", "MarshalMsgpack", "MarshalBinary", "MarshalText"} {
		if _, has := reflect.PointerTo(t).MethodByName(method); has {
			return nil
		}
	}
	for f := range t.Fields() {
		name, option, _ := strings.Cut(f.Tag.Get(tag), ",")
		omitEmpty := option == "omitempty"
		if name == "-" {
			continue
		}
		if name == "" || f.Anonymous || !f.IsExported() || option != "" && !omitEmpty || omitEmpty && f.Type.Kind() == reflect.Struct {
			return nil
		}
		plan = append(plan, field{name, f.Index[0], omitEmpty})
	}
	return plan
}

func (f field) omitted(parent reflect.Value) bool {
	if !f.omitEmpty {
		return false
	}
	v := parent.Field(f.index)
	if kind := v.Kind(); kind == reflect.Slice || kind == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}

func encode(enc *msgpack.Encoder, v reflect.Value) error {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer && !v.IsNil() && v.Elem().Kind() == reflect.Struct:
		return encode(enc, v.Elem())
	case kind == reflect.Slice && v.Len() > 0 && v.Type().Elem().Kind() == reflect.Struct:
		err := enc.EncodeArrayLen(v.Len())
		for i := 0; i < v.Len() && err == nil; i++ {
			err = encode(enc, v.Index(i))
		}
		return err
	case kind == reflect.Struct:
		if plan := planOf(v.Type()); plan != nil {
			return encodeStruct(enc, v, plan)
		}
	}
	return enc.EncodeValue(v)
}

func encodeStruct(enc *msgpack.Encoder, v reflect.Value, plan []field) error {
	present := make([]*field, 0, 32)
	for i := range plan {
		if !plan[i].omitted(v) {
			present = append(present, &plan[i])
		}
	}
	err := enc.EncodeMapLen(len(present))
	for i := 0; i < len(present) && err == nil; i++ {
		if err = enc.EncodeString(present[i].name); err == nil {
			err = encode(enc, v.Field(present[i].index))
		}
	}
	return err
}
