package api

import (
	"cmp"
	"reflect"
	"strings"
	"unsafe"
)

// A field of a document is declared once, in its struct. Its json tag names it in
// YAML, JSON and MessagePack, and its Go type decides how it is read, compared and
// measured (see behaviourOf). A struct lists the fields that depart from their
// type's behaviour in a fieldOptions method.
//
// tools/genschema builds the JSON Schema from the same declarations: the first
// paragraph of a field's comment, and its "//schema:" line.

// The fields of the types at which reading, comparing or measuring starts.
var (
	documentFields = fieldsOf(reflect.TypeFor[Document]())
	settingsFields = fieldsOf(reflect.TypeFor[Settings]())
	taskFields     = fieldsOf(reflect.TypeFor[Task]())
	serviceFields  = fieldsOf(reflect.TypeFor[Service]())
	hostFields     = fieldsOf(reflect.TypeFor[Host]())
)

type (
	// readFunc and equalFunc take addressable values.
	readFunc  func(d *decoder, t tree, into reflect.Value)
	equalFunc func(a, b reflect.Value) bool
	// sizeFunc takes the address of a value. Every field of every task is measured, and
	// reflect.Value would add a fifth to the time that validation takes.
	sizeFunc func(p unsafe.Pointer) int
)

// behaviour is how a value is read, compared and measured.
type behaviour struct {
	read  readFunc
	equal equalFunc
	// size is nil for a value that does not count towards the limits in size.go.
	size sizeFunc
}

// options are a field's departures from the behaviour of its type. For a pointer,
// they apply to what it points to.
type options struct {
	// read, equal and size replace the type's, where they are set.
	read  readFunc
	equal equalFunc
	size  sizeFunc
	// budget is the size limit that the field counts towards.
	budget budget
	// example is shown where a struct is given as something other than a map.
	example string
	// ifZero is the fault for an explicit zero, which Go could not tell from an absent field.
	ifZero string
	// maxItems bounds a list of structs. The default is maxTasks.
	maxItems int
	// item is what each struct of a list holds before it is read.
	item any
	// shortFor is the field that a list's item stands for if it is text and not a map.
	shortFor string
	// planOnly is the fault for giving the field in a submission.
	planOnly string
	// hidden means that a document cannot give the field.
	hidden bool
}

// optionsByName is keyed by a field's name in documents.
type optionsByName map[string]options

// field is one field of a struct.
type field struct {
	behaviour
	name     string
	index    int
	offset   uintptr
	budget   budget
	planOnly string
}

// fields describes a struct.
type fields struct {
	all []field
	// readable are those that a document can give, and sized those that count towards a limit.
	readable, sized []field
}

// fieldsOf describes a struct type, with the options that it declares.
func fieldsOf(t reflect.Type) *fields {
	return fieldsWith(t, declaredOptions(t))
}

func declaredOptions(t reflect.Type) optionsByName {
	if s, ok := reflect.Zero(t).Interface().(interface{ fieldOptions() optionsByName }); ok {
		return s.fieldOptions()
	}
	return nil
}

func fieldsWith(t reflect.Type, byName optionsByName) *fields {
	fs := new(fields)
	for declared := range t.Fields() {
		name := fieldName(declared)
		o := byName[name]
		f := field{
			behaviour: o.behaviourFor(declared.Type),
			name:      name,
			index:     declared.Index[0],
			offset:    declared.Offset,
			budget:    o.budget,
			planOnly:  o.planOnly,
		}
		if f.read == nil || f.equal == nil {
			panic("api: " + t.Name() + "." + declared.Name + " needs a case in behaviourOf, or read and equal in fieldOptions")
		}
		fs.all = append(fs.all, f)
		if !o.hidden {
			fs.readable = append(fs.readable, f)
		}
		if f.size != nil && f.budget != noBudget {
			fs.sized = append(fs.sized, f)
		}
	}
	return fs
}

func fieldName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

// behaviourFor returns the behaviour of a type, changed by o.
func (o options) behaviourFor(t reflect.Type) behaviour {
	if t.Kind() == reflect.Pointer {
		return pointerBehaviour(t.Elem(), o.behaviourFor(t.Elem()))
	}
	b := behaviourOf(t, o)
	if o.read != nil {
		b.read = o.read
	}
	if o.equal != nil {
		b.equal = o.equal
	}
	if o.size != nil {
		b.size = o.size
	}
	if o.ifZero != "" {
		b.read = refuseZero(b.read, o.ifZero)
	}
	return b
}

// refuseZero adds a fault where read finds a zero and nothing else wrong.
func refuseZero(read readFunc, fault string) readFunc {
	return func(d *decoder, t tree, into reflect.Value) {
		before := d.total
		read(d, t, into)
		if into.IsZero() && d.total == before {
			d.fail(t, "%s", fault)
		}
	}
}

// read fills a struct from a map. A null value means that its field is absent.
func (fs *fields) read(d *decoder, t tree, into reflect.Value) {
	if !d.expect(t, kindMap, "a map of fields") {
		return
	}
	var seen uint64 // a bit for each of fs.readable
	for key, value := range d.entries(t) {
		name, ok := d.key(key)
		if !ok {
			continue
		}
		i := fs.find(name)
		if i < 0 {
			d.unknownField(key, fs)
			continue
		}
		f := &fs.readable[i]
		d.enter(name)
		switch {
		case seen&(1<<i) != 0:
			d.add(key[0].position, givenTwice)
		case value[0].kind == kindNull:
		case f.planOnly == "" || d.purpose == ForPlan:
			f.read(d, value, into.Field(f.index))
		case !isEmptyCollection(value):
			d.fail(value, "%s", f.planOnly)
		}
		d.leave()
		seen |= 1 << i
	}
}

// find returns a name's index in fs.readable, or -1.
func (fs *fields) find(name string) int {
	for i := range fs.readable {
		if fs.readable[i].name == name {
			return i
		}
	}
	return -1
}

func (fs *fields) equal(a, b reflect.Value) bool {
	for i := range fs.all {
		f := &fs.all[i]
		if !f.equal(a.Field(f.index), b.Field(f.index)) {
			return false
		}
	}
	return true
}

// sizes returns how many bytes of each budget the struct at p takes.
func (fs *fields) sizes(p unsafe.Pointer) (bytes [noBudget]int) {
	for i := range fs.sized {
		f := &fs.sized[i]
		bytes[f.budget] += f.size(unsafe.Add(p, f.offset))
	}
	return bytes
}

// valueAt returns the addressable value that p points to.
func valueAt[T any](p *T) reflect.Value { return reflect.ValueOf(p).Elem() }

// pointerTo is the inverse of valueAt.
func pointerTo[T any](v reflect.Value) *T { return v.Addr().Interface().(*T) }

// reads, compares and measures adapt functions that are written for a field's own type.

func reads[T any](read func(*decoder, tree) T) readFunc {
	return func(d *decoder, t tree, into reflect.Value) { *pointerTo[T](into) = read(d, t) }
}

func compares[T any](equal func(a, b T) bool) equalFunc {
	return func(a, b reflect.Value) bool { return equal(*pointerTo[T](a), *pointerTo[T](b)) }
}

func measures[T any](size func(T) int) sizeFunc {
	return func(p unsafe.Pointer) int { return size(*(*T)(p)) }
}

// withDefault compares a field whose zero stands for byDefault.
func withDefault[T comparable](byDefault T) equalFunc {
	return compares(func(a, b T) bool { return cmp.Or(a, byDefault) == cmp.Or(b, byDefault) })
}

// comparedByCaller is for a field whose meaning depends on another field.
func comparedByCaller(_, _ reflect.Value) bool { return true }
