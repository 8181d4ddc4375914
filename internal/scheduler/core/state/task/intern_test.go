package task

import (
	"reflect"
	"slices"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestEveryFieldOfASpecTellsSpecsApartOrStaysWithTheTask(t *testing.T) {
	for field := range reflect.TypeFor[api.Task]().Fields() {
		var other api.Task
		switch v := reflect.ValueOf(&other).Elem().FieldByIndex(field.Index); v.Kind() {
		case reflect.String:
			v.SetString("x")
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(reflect.ValueOf("x"), reflect.Zero(v.Type().Elem()))
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
		default:
			v.SetInt(1)
		}
		if own := slices.Contains([]string{"ID", "Command", "Env"}, field.Name); new(internTable).sameSpec(&api.Task{}, &other) != own {
			t.Errorf("sameSpec is wrong about %s", field.Name)
		}
	}
}
