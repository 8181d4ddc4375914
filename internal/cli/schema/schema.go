// Package schema describes documents and settings as JSON Schema, for editors.
//
// It has the shape and the usual spelling of each field. Package api remains the judge: it
// forgives more spellings, and knows the rules that span fields. The fields are listed
// rather than reflected, because what a file may say differs from the Go types, where
// zero stands for absent.
package schema

// Schema is the part of JSON Schema's draft 7 that Billet needs. That draft is the one that editors know best.
type Schema struct {
	Dialect     string `json:"$schema,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Ref         string `json:"$ref,omitempty"`
	// Type is a name or a list of names.
	Type    any      `json:"type,omitempty"`
	Enum    []string `json:"enum,omitempty"`
	Default any      `json:"default,omitempty"`

	Minimum *float64 `json:"minimum,omitempty"`
	Above   *float64 `json:"exclusiveMinimum,omitempty"`
	Maximum *float64 `json:"maximum,omitempty"`
	Pattern string   `json:"pattern,omitempty"`
	// Remedy is what the YAML and JSON language servers show for a wrong type or pattern.
	Remedy string `json:"errorMessage,omitempty"`

	Items    *Schema `json:"items,omitempty"`
	MinItems int     `json:"minItems,omitempty"`

	Required      []string `json:"required,omitempty"`
	Properties    fields   `json:"properties,omitempty"`
	MinProperties int      `json:"minProperties,omitempty"`
	Names         *Schema  `json:"propertyNames,omitempty"`
	// Refused maps a pattern of names to false.
	Refused map[string]bool `json:"patternProperties,omitempty"`
	// Others is false, or the Schema of the properties that are not listed.
	Others any `json:"additionalProperties,omitempty"`

	AllOf []Schema `json:"allOf,omitempty"`
	AnyOf []Schema `json:"anyOf,omitempty"`
	If    *Schema  `json:"if,omitempty"`
	Else  *Schema  `json:"else,omitempty"`

	Definitions fields `json:"definitions,omitempty"`
}

type fields map[string]Schema

func (s Schema) about(description string) Schema {
	s.Description = description
	return s
}

func (s Schema) or(byDefault any) Schema {
	s.Default = byDefault
	return s
}

func (s Schema) matching(pattern, remedy string) Schema {
	s.Pattern, s.Remedy = pattern, remedy
	return s
}

// root makes s the whole of a file's schema.
func (s Schema) root(title string, definitions fields) Schema {
	s.Dialect, s.Title, s.Definitions = "http://json-schema.org/draft-07/schema#", title, definitions
	return s
}

// defined wraps its reference, since draft 7 ignores whatever stands beside one.
func defined(name string) Schema { return Schema{AllOf: []Schema{{Ref: "#/definitions/" + name}}} }

func object(properties fields, required ...string) Schema {
	return Schema{Type: "object", Properties: properties, Required: required, Others: false}
}

func mapOf(values Schema) Schema { return Schema{Type: "object", Others: values} }
func listOf(items Schema) Schema { return Schema{Type: "array", Items: &items} }
func boolean() Schema            { return Schema{Type: "boolean"} }

func filledListOf(items Schema) Schema { return Schema{Type: "array", Items: &items, MinItems: 1} }

func integer(least, most float64) Schema {
	return Schema{Type: "integer", Minimum: &least, Maximum: &most}
}

func number(least, most float64) Schema {
	return Schema{Type: "number", Minimum: &least, Maximum: &most}
}

func oneOf[T ~string](words ...T) Schema {
	s := Schema{Type: "string"}
	for _, word := range words {
		s.Enum = append(s.Enum, string(word))
	}
	return s
}
