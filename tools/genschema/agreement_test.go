package schema

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
)

// place is somewhere that a value can stand in a document.
type place struct {
	path   string
	schema Schema
	// wrap makes a document that has a value here.
	wrap func(value any) any
}

// places lists what a document's schema describes, which includes the settings.
func places() (all []place) {
	root := Document()
	var visit func(place)
	visit = func(p place) {
		all = append(all, p)
		under := func(name string, s Schema) {
			visit(place{p.path + "." + name, s, func(value any) any { return p.wrap(map[string]any{name: value}) }})
		}
		if name, ok := strings.CutPrefix(p.schema.Ref, "#/definitions/"); ok && strings.Count(p.path, "queues") < 3 {
			visit(place{p.path, root.Definitions[name], p.wrap})
		}
		for _, s := range slices.Concat(p.schema.AllOf, p.schema.AnyOf) {
			visit(place{p.path, s, p.wrap})
		}
		if p.schema.Items != nil {
			visit(place{p.path + "[0]", *p.schema.Items, func(value any) any { return p.wrap([]any{value}) }})
		}
		for name, s := range p.schema.Properties {
			under(name, s)
		}
		if s, open := p.schema.Others.(Schema); open {
			under("0", s)
		}
	}
	visit(place{"", root, func(value any) any { return value }})
	return all
}

// faults returns what Billet's reader has against a value itself, one a line.
func (p place) faults(t *testing.T, value any) (found string) {
	_, err := api.ReadDocument("test", marshal(t, p.wrap(value)), api.ForPlan)
	faults, _ := errors.AsType[api.Faults](err)
	for _, f := range faults {
		if strings.TrimSuffix("."+f.Field, ".") == p.path {
			found += f.Message + "\n"
		}
	}
	return found
}

// The reader lists what it takes when it is given something unlike any of that.
func TestFieldsAndWordsAreExactlyTheReaders(t *testing.T) {
	const stranger = "zzzzzzzzzzzzzzzzzzzzzzzzzzzzzz"
	checked := 0
	for _, p := range places() {
		var names []string
		var fault string
		switch {
		case p.schema.Others == false:
			names, fault = slices.Collect(maps.Keys(p.schema.Properties)), p.faults(t, map[string]any{stranger: 1})
		case len(p.schema.Enum) > 0:
			names, fault = slices.Clone(p.schema.Enum), p.faults(t, stranger)
		default:
			continue
		}
		_, list, _ := strings.Cut(fault, stranger+`": use `)
		list, _, _ = strings.Cut(list, "\n")
		list, _, _ = strings.Cut(list, ", or label:NAME")
		read := regexp.MustCompile(", | or ").Split(list, -1)
		slices.Sort(read)
		slices.Sort(names)
		if checked++; !slices.Equal(read, names) {
			t.Errorf("%s (-reader +schema):\n%s", p.path, cmp.Diff(read, names))
		}
	}
	if checked < 20 {
		t.Errorf("only %d places were found", checked)
	}
}

func TestBoundsAreTheReaders(t *testing.T) {
	// These are also bounded by another field.
	depends := []string{".services[0].min_live", ".services[0].roles[0].count"}
	for _, p := range places() {
		s, step := p.schema, 1e-7
		if s.Minimum == nil || s.Maximum == nil || slices.Contains(depends, p.path) {
			continue
		}
		if s.Type == "integer" {
			step = 1
		}
		for value, valid := range map[float64]bool{*s.Minimum - step: false, *s.Minimum: true, *s.Maximum: true, *s.Maximum + step: false} {
			if fault := p.faults(t, value); (fault == "") != valid {
				t.Errorf("%s: %v is valid for the schema: %t; the reader says %q", p.path, value, valid, fault)
			}
		}
	}
}

func TestEveryFieldIsExplained(t *testing.T) {
	for _, p := range places() {
		for name, s := range p.schema.Properties {
			if !strings.HasSuffix(s.Description, ".") {
				t.Errorf("%s.%s has no sentence about it", p.path, name)
			}
		}
	}
}
