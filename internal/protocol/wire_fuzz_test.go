package protocol

import (
	"bytes"
	"reflect"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
)

// messageTypes is everything that is decoded from the bus by reflection.
var messageTypes = func() []reflect.Type {
	types := []reflect.Type{
		reflect.TypeFor[Heartbeat](), reflect.TypeFor[Order](), reflect.TypeFor[Reports](), reflect.TypeFor[OutputRequest](),
		reflect.TypeFor[Output](), reflect.TypeFor[ControlRequest](), reflect.TypeFor[FailureReply](), reflect.TypeFor[api.Event](),
	}
	for _, op := range Operations() {
		request, reply := op.Types()
		types = append(types, request, reply)
	}
	return types
}()

// FuzzMessages demands that whatever decodes can be written and read again, as the
// worker does with much of it, and that codec.Check passes only whole values.
func FuzzMessages(f *testing.F) {
	for i, typ := range messageTypes {
		v := reflect.New(typ)
		populate(v.Elem(), 0)
		data := codec.MustMarshal(v.Interface())
		if err := codec.Unmarshal(data, reflect.New(typ).Interface()); err != nil {
			f.Fatalf("the seed of %s: %v", typ, err)
		}
		f.Add(uint8(i), data)
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		if codec.Check(data) != nil {
			return
		}
		rest := bytes.NewReader(data)
		if err := msgpack.NewDecoder(rest).Skip(); err != nil || rest.Len() > 0 {
			t.Fatalf("Check passed it, and the library leaves %d bytes: %v", rest.Len(), err)
		}
		typ := messageTypes[int(which)%len(messageTypes)]
		first := reflect.New(typ).Interface()
		if codec.Unmarshal(data, first) != nil {
			return
		}
		size := 0
		for round := range 3 {
			written, next := codec.MustMarshal(first), reflect.New(typ).Interface()
			if err := codec.Unmarshal(written, next); err != nil {
				t.Fatalf("%s does not read back: %v", typ, err)
			}
			// The order of a map's entries varies, so only the size is compared.
			if round == 2 && len(written) != size {
				t.Fatalf("%s is written in %d bytes, and then in %d", typ, size, len(written))
			}
			first, size = next, len(written)
		}
	})
}

// populate sets every field, so that the seeds name them all.
func populate(v reflect.Value, depth int) {
	if !v.CanSet() || depth > 6 {
		return
	}
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(1e9, 0)))
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			populate(field, depth+1)
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem(), depth)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		populate(v.Index(0), depth+1)
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		populate(key, depth)
		populate(value, depth+1)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case kind == reflect.String:
		v.SetString("cpu")
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(100)
	case v.CanUint():
		v.SetUint(100)
	case v.CanFloat():
		v.SetFloat(0.5)
	}
}
