package api

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"unsafe"
)

// behaviourOf returns how a field of type t is read, compared and measured. It returns
// the zero value for a type that it does not know.
func behaviourOf(t reflect.Type, o options) behaviour {
	same := reflect.Value.Equal
	switch reflect.Zero(t).Interface().(type) {
	case string:
		return behaviour{readString, same, stringSize}
	case bool:
		return behaviour{read: reads((*decoder).boolean), equal: same}
	case int:
		return behaviour{read: reads((*decoder).integer), equal: same}
	case float64:
		return behaviour{read: reads((*decoder).number), equal: same}
	case Duration:
		return behaviour{read: reads((*decoder).duration), equal: same}
	case []string:
		return behaviour{reads((*decoder).texts), compares(sameSet), measures(textsSize)}
	case map[string]string:
		return behaviour{textMapReader("a map such as {name: value}"), compares(sameTextMap), measures(textMapSize)}
	case Resources:
		return behaviour{reads((*decoder).resources), compares(sameAmounts), measures(resourcesSize)}
	case Selector:
		return selectorBehaviour()
	}
	switch {
	case t.Kind() == reflect.String:
		// A named string type, such as Planner, holds one of a fixed set of words.
		return behaviour{read: readChoice, equal: same}
	case t.Kind() == reflect.Struct:
		return structBehaviour(fieldsOf(t), o.example)
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct:
		return listBehaviour(t, o)
	}
	return behaviour{}
}

// commandOptions are for an argument vector, whose order matters.
func commandOptions() options {
	return options{read: reads((*decoder).command), equal: compares(slices.Equal[[]string]), budget: processBudget}
}

// envOptions are for environment variables, whose values must stay out of faults.
func envOptions() options {
	return options{read: reads((*decoder).env), budget: processBudget}
}

func readString(d *decoder, t tree, into reflect.Value) { into.SetString(d.text(t)) }
func readChoice(d *decoder, t tree, into reflect.Value) { into.SetString(d.choice(t)) }

func textMapReader(wanted string) readFunc {
	return reads(func(d *decoder, t tree) map[string]string { return decodeMap(d, t, wanted, readText) })
}

// pointerBehaviour is for an optional value. Nil differs from zero, except that a nil
// struct equals an empty one.
func pointerBehaviour(elem reflect.Type, pointee behaviour) behaviour {
	if pointee.read == nil || pointee.equal == nil {
		return behaviour{}
	}
	orZero := func(p reflect.Value) reflect.Value {
		if p.IsNil() {
			return reflect.New(elem).Elem()
		}
		return p.Elem()
	}
	b := behaviour{
		read: func(d *decoder, t tree, into reflect.Value) {
			into.Set(reflect.New(elem))
			pointee.read(d, t, into.Elem())
		},
		equal: func(a, b reflect.Value) bool {
			if a.IsNil() && b.IsNil() {
				return true
			}
			if a.IsNil() != b.IsNil() && elem.Kind() != reflect.Struct {
				return false
			}
			return pointee.equal(orZero(a), orZero(b))
		},
	}
	if pointee.size != nil {
		b.size = measures(func(p unsafe.Pointer) int {
			if p == nil {
				return 0
			}
			return pointee.size(p)
		})
	}
	return b
}

func structBehaviour(fs *fields, example string) behaviour {
	return behaviour{
		read: func(d *decoder, t tree, into reflect.Value) {
			if example == "" || d.expect(t, kindMap, "a map such as "+example) {
				fs.read(d, t, into)
			}
		},
		equal: fs.equal,
		size:  func(p unsafe.Pointer) int { return fs.sizes(p)[descriptionBudget] },
	}
}

// listBehaviour is for a slice of structs, whose order matters.
func listBehaviour(t reflect.Type, o options) behaviour {
	// The items are described on first use, because a Queue has a list of Queues.
	item := sync.OnceValue(func() *fields { return fieldsOf(t.Elem()) })
	return behaviour{
		read: func(d *decoder, list tree, into reflect.Value) { d.structs(list, into, item(), o) },
		equal: func(a, b reflect.Value) bool {
			if a.Len() != b.Len() {
				return false
			}
			for i := range a.Len() {
				if !item().equal(a.Index(i), b.Index(i)) {
					return false
				}
			}
			return true
		},
		size: func(p unsafe.Pointer) (n int) {
			list := reflect.NewAt(t, p).Elem()
			for i := range list.Len() {
				n += item().sizes(list.Index(i).Addr().UnsafePointer())[descriptionBudget]
			}
			return n
		},
	}
}

func selectorBehaviour() behaviour {
	clauses := fieldsOf(reflect.TypeFor[Requirement]())
	readEntry := func(d *decoder, _ string, t tree) Requirement { return d.requirement(t, clauses) }
	sameEntry := func(a, b Requirement) bool { return clauses.equal(valueAt(&a), valueAt(&b)) }
	return behaviour{
		read: reads(func(d *decoder, t tree) Selector {
			return decodeMap(d, t, "a map such as {gpu_model: [A10, T4]}", readEntry)
		}),
		equal: compares(func(a, b Selector) bool { return maps.EqualFunc(a, b, sameEntry) }),
		size:  measures(selectorSize),
	}
}

func sameTextMap(a, b map[string]string) bool { return maps.Equal(a, b) }

// sameAmounts treats an amount of zero as absent.
func sameAmounts(a, b Resources) bool {
	for name, q := range a {
		if b[name] != q {
			return false
		}
	}
	for name, q := range b {
		if a[name] != q {
			return false
		}
	}
	return true
}

func sameSet(a, b []string) bool {
	return slices.Equal(a, b) || slices.Equal(sortedSet(a), sortedSet(b))
}

func sortedSet(values []string) []string {
	set := slices.Clone(values)
	slices.Sort(set)
	return slices.Compact(set)
}
