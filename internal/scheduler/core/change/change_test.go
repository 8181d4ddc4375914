package change

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// fill gives every exported field that a value leads to something other than its zero.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(1)
	case reflect.Uint64:
		v.SetUint(1)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			v.Set(reflect.ValueOf(time.Unix(1, 0)))
		}
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value)
			}
		}
	default:
		panic("fill does not know " + v.Type().String())
	}
}

// A field that bind leaves out would reach the writer's state and not its followers'.
func TestEveryFieldOfEveryKindIsStored(t *testing.T) {
	for name, k := range kinds.byName {
		c := k.new()
		fill(reflect.ValueOf(c).Elem())
		if ended, ok := c.(*Ended); ok {
			ended.State = api.TaskState(name)
		}
		var r Record
		var x Codec
		x.Encode(c, &r)
		decoded, err := x.Decode(&r)
		if err != nil || r.Kind != name || !reflect.DeepEqual(c, decoded) {
			t.Errorf("%s: %+v is stored as %s, and comes back as %+v: %v", name, c, r.Kind, decoded, err)
		}
	}
}

func TestARecordThatCannotBeDecodedSaysWhy(t *testing.T) {
	for kind, want := range map[Kind]string{"teleported": "a newer Billet", "accepted": "lacks a part", "replica-ready": "lacks a part"} {
		if _, err := new(Codec).Decode(&Record{Kind: kind}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", kind, err, want)
		}
	}
}
