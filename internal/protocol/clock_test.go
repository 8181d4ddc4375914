package protocol

import (
	"reflect"
	"testing"
	"time"
)

// An agent's clock can be stepped at will only as long as no reading of it reaches a worker, or a worker's an agent.
func TestNoTimeOfDayPassesBetweenAgentsAndWorkers(t *testing.T) {
	seen := map[reflect.Type]bool{}
	var look func(path string, of reflect.Type)
	look = func(path string, of reflect.Type) {
		if of == reflect.TypeFor[time.Time]() {
			t.Errorf("%s is a time of day", path)
		}
		if seen[of] {
			return
		}
		seen[of] = true
		switch of.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			look(path, of.Elem())
		case reflect.Struct:
			for field := range of.Fields() {
				look(path+"."+field.Name, field.Type)
			}
		default:
		}
	}
	for _, message := range []any{Heartbeat{}, Reports{}, Order{}} {
		look(reflect.TypeOf(message).Name(), reflect.TypeOf(message))
	}
}
