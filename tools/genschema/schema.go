package main

import (
	"fmt"
	"reflect"

	"github.com/invopop/jsonschema"

	"github.com/billet-sched/billet/pkg/api"
)

type schema = jsonschema.Schema

// dialect is the draft that editors know best.
const dialect = "http://json-schema.org/draft-07/schema#"

func documentSchema(declared declarations) (*schema, error) {
	s, err := build(reflect.TypeFor[api.Document](), "Billet document", declared)
	if err != nil {
		return nil, err
	}
	// Tasks need a command, except in a plan. Only a document with hosts can be a plan.
	s.If = &schema{Required: []string{"hosts"}}
	s.Else = &schema{Properties: jsonschema.NewProperties()}
	s.Else.Properties.Set("tasks", &schema{Items: &schema{Required: []string{"command"}}})
	return s, nil
}

func settingsSchema(declared declarations) (*schema, error) {
	return build(reflect.TypeFor[api.Settings](), "Billet settings", declared)
}

// build reflects a type, and then applies each field's comment to the result.
func build(t reflect.Type, title string, declared declarations) (*schema, error) {
	reflector := jsonschema.Reflector{Anonymous: true, RequiredFromJSONSchemaTags: true, Mapper: schemaOfType}
	s := reflector.ReflectFromType(t)
	for name, definition := range s.Definitions {
		if err := annotate(name, definition, declared); err != nil {
			return nil, err
		}
	}
	definitions := s.Definitions
	addSettingsDefaults(definitions)
	if selector := definitions["Selector"]; selector != nil {
		// A requirement is one value, a list of values, or a map of clauses.
		definitions["Requirement"].MinProperties = new(uint64(1))
		selector.AdditionalProperties = &schema{AnyOf: append(oneOrMore(text()).AnyOf, selector.AdditionalProperties)}
	}
	definitions["Resources"] = resources()

	s = definitions[t.Name()]
	delete(definitions, t.Name())
	s.Version = dialect
	s.Title = title
	s.Definitions = definitions
	return s, nil
}

func annotate(typeName string, object *schema, declared declarations) error {
	if object.Properties == nil {
		return nil
	}
	var hidden []string
	for name, property := range object.Properties.FromOldest() {
		if property.Ref != "" {
			// Draft 7 ignores whatever stands beside a reference.
			*property = schema{AllOf: []*schema{{Ref: property.Ref}}}
		}
		if numbered := property.PatternProperties[partitionNumber]; numbered != nil {
			*property = *byPartition(numbered)
		}
		d := declared[typeName+"."+name]
		for _, marker := range d.markers {
			switch marker {
			case "required":
				object.Required = append(object.Required, name)
			case "hidden":
				hidden = append(hidden, name)
			default:
				if err := applyMarker(property, marker); err != nil {
					return fmt.Errorf("%s.%s: %w", typeName, name, err)
				}
			}
		}
		property.Description = d.description
	}
	for _, name := range hidden {
		object.Properties.Delete(name)
	}
	return nil
}

// addSettingsDefaults takes the defaults of single values from Settings.WithDefaults.
func addSettingsDefaults(definitions jsonschema.Definitions) {
	s := api.Settings{}.WithDefaults()
	for _, part := range []any{s, s.Topology, s.Preemption, s.Rebalance} {
		v := reflect.ValueOf(part)
		for f, value := range v.Fields() {
			if value.Kind() != reflect.Struct && !value.IsZero() {
				definitions[v.Type().Name()].Properties.Value(jsonName(f.Tag)).Default = value.Interface()
			}
		}
	}
}
