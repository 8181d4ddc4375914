package main

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/invopop/jsonschema"

	"github.com/billet-sched/billet/pkg/api"
)

// place is somewhere that a value can stand in a document.
type place struct {
	path   string
	schema *schema
	// wrap makes a document that has a value here.
	wrap func(value any) any
}

// places lists what a document's schema describes, which includes the settings.
func places(t *testing.T) (all []place) {
	declared, err := readDeclarations(root + "/pkg/api")
	if err != nil {
		t.Fatal(err)
	}
	document, err := documentSchema(declared)
	if err != nil {
		t.Fatal(err)
	}
	var visit func(place)
	visit = func(p place) {
		all = append(all, p)
		under := func(name string, s *schema) {
			visit(place{p.path + "." + name, s, func(value any) any { return p.wrap(map[string]any{name: value}) }})
		}
		if name, ok := strings.CutPrefix(p.schema.Ref, "#/$defs/"); ok && strings.Count(p.path, "queues") < 3 {
			visit(place{p.path, document.Definitions[name], p.wrap})
		}
		for _, s := range slices.Concat(p.schema.AllOf, p.schema.AnyOf) {
			visit(place{p.path, s, p.wrap})
		}
		if p.schema.Items != nil {
			visit(place{p.path + "[0]", p.schema.Items, func(value any) any { return p.wrap([]any{value}) }})
		}
		for name, s := range p.properties() {
			under(name, s)
		}
		if others := p.schema.AdditionalProperties; others != nil && others != jsonschema.FalseSchema {
			under("0", others)
		}
	}
	visit(place{"", document, func(value any) any { return value }})
	return all
}

func (p place) properties() map[string]*schema {
	if p.schema.Properties == nil {
		return nil
	}
	return maps.Collect(p.schema.Properties.FromOldest())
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
	for _, p := range places(t) {
		var names []string
		var fault string
		switch {
		case p.schema.AdditionalProperties == jsonschema.FalseSchema:
			names = slices.Collect(maps.Keys(p.properties()))
			fault = p.faults(t, map[string]any{stranger: 1})
		case len(p.schema.Enum) > 0:
			for _, word := range p.schema.Enum {
				names = append(names, word.(string))
			}
			fault = p.faults(t, stranger)
		default:
			continue
		}
		_, list, _ := strings.Cut(fault, stranger+`": use `)
		list, _, _ = strings.Cut(list, "\n")
		list, _, _ = strings.Cut(list, ", or label:NAME")
		read := regexp.MustCompile(", | or ").Split(list, -1)
		slices.Sort(read)
		slices.Sort(names)
		checked++
		if !slices.Equal(read, names) {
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
	for _, p := range places(t) {
		s, step := p.schema, 1e-7
		if s.Type == "integer" && s.Minimum == "" {
			t.Errorf("%s needs a //schema:range line", p.path)
		}
		if s.Minimum == "" || s.Maximum == "" || slices.Contains(depends, p.path) {
			continue
		}
		if s.Type == "integer" {
			step = 1
		}
		least, _ := s.Minimum.Float64()
		most, _ := s.Maximum.Float64()
		for value, valid := range map[float64]bool{least - step: false, least: true, most: true, most + step: false} {
			if fault := p.faults(t, value); (fault == "") != valid {
				t.Errorf("%s: %v is valid for the schema: %t; the reader says %q", p.path, value, valid, fault)
			}
		}
	}
}

func TestEveryFieldIsExplained(t *testing.T) {
	for _, p := range places(t) {
		for name, s := range p.properties() {
			if !strings.HasSuffix(s.Description, ".") {
				t.Errorf("%s.%s has no sentence about it", p.path, name)
			}
		}
	}
}
