package api

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
)

// structTypes lists the struct types that a document can hold.
func structTypes() (all []reflect.Type) {
	var visit func(reflect.Type)
	visit = func(t reflect.Type) {
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(t.Elem())
		case reflect.Struct:
			if slices.Contains(all, t) {
				return
			}
			all = append(all, t)
			for f := range t.Fields() {
				visit(f.Type)
			}
		default:
		}
	}
	visit(reflect.TypeFor[Document]())
	return all
}

func TestEveryFieldHasABehaviourAndEveryOptionAField(t *testing.T) {
	for _, typ := range structTypes() {
		fs := fieldsOf(typ) // This panics for a field whose type has no behaviour.
		if len(fs.readable) > 64 {
			t.Errorf("%s has more fields than fields.read has bits for", typ)
		}
		for name := range declaredOptions(typ) {
			if !slices.ContainsFunc(fs.all, func(f field) bool { return f.name == name }) {
				t.Errorf("%s has options for %q, which is not one of its fields", typ, name)
			}
		}
	}
}

// setSample gives v a value other than zero, made of this text and this number.
func setSample(v reflect.Value, text string, number int64) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(text)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Float64:
		v.SetFloat(float64(number))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		setSample(v.Elem(), text, number)
	case reflect.Struct:
		setSample(v.Field(0), text, number)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		setSample(v.Index(0), text, number)
	case reflect.Map:
		key := reflect.New(v.Type().Key()).Elem()
		value := reflect.New(v.Type().Elem()).Elem()
		setSample(key, "key", number)
		setSample(value, text, number)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	default:
		v.SetInt(number)
	}
}

func taskWith(f reflect.StructField, text string, number int64) (task Task) {
	setSample(valueAt(&task).FieldByIndex(f.Index), text, number)
	return task
}

func TestEveryTaskFieldIsReadAndCompared(t *testing.T) {
	for f := range reflect.TypeFor[Task]().Fields() {
		task := taskWith(f, "a", 2)
		// A repeat is the same task whatever its caller's input is.
		ignored := f.Name == "Stdin"
		if task.Equal(Task{}) != ignored || (Task{}).Equal(task) != ignored || !task.Equal(taskWith(f, "a", 2)) {
			t.Errorf("Equal is wrong about %s", f.Name)
		}
		if other := taskWith(f, "b", 3); f.Type.Kind() != reflect.Bool && task.Equal(other) != ignored {
			t.Errorf("Equal is wrong about the value of %s", f.Name)
		}
		b := builder{limit: maxValues}
		if err := parseJSON(&b, mustJSON(t, task)); err != nil {
			t.Fatal(err)
		}
		var read Task
		d := decoder{report: newReport(maxFaults)}
		taskFields.read(&d, b.nodes, valueAt(&read))
		if diff := cmp.Diff(task, read); d.err() != nil || diff != "" {
			t.Errorf("%s does not read back: %v\n%s", f.Name, d.err(), diff)
		}
	}
}

// No field of a task can hold a NUL, and none takes a number this far below zero.
func TestEveryTaskFieldIsValidated(t *testing.T) {
	for f := range reflect.TypeFor[Task]().Fields() {
		if f.Type.Kind() == reflect.Bool {
			continue
		}
		doc := Document{Tasks: []Task{taskWith(f, "\x00", -2*maxCount)}}
		faults, _ := errors.AsType[Faults](doc.Validate(ForPlan))
		if len(faults) == 0 || !strings.HasPrefix(faults[0].Field, "tasks[0]."+fieldName(f)) {
			t.Errorf("%s takes any value: check it in validator.task (faults: %v)", f.Name, faults)
		}
	}
}

func TestSizesCountEachTextAndNumber(t *testing.T) {
	task := fullDocument().Tasks[1]
	got := taskFields.sizes(unsafe.Pointer(&task))
	// An empty text counts one byte, so each new text field would add to both.
	got[descriptionBudget] -= taskFields.sizes(unsafe.Pointer(new(Task)))[descriptionBudget]
	if want := [...]int{descriptionBudget: 167, processBudget: 56}; got != want {
		t.Errorf("a task takes %v bytes more than an empty one, want %v", got, want)
	}
}
