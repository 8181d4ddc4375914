package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
)

// schema has the keywords of JSON Schema that the page shows or follows.
type schema struct {
	Description string
	Default     json.RawMessage
	Enum        []string
	Minimum     json.Number
	Maximum     json.Number
	Required    []string
	Properties  map[string]*schema
	Items       *schema
	AllOf       []*schema
	Ref         string             `json:"$ref"`
	Definitions map[string]*schema `json:"definitions"`
}

func readSchema(file string) (*schema, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var root schema
	if err := json.Unmarshal(text, &root); err != nil {
		return nil, fmt.Errorf("read %s: %w", file, err)
	}
	return &root, nil
}

// object follows lists and references from s to the schema that has the fields.
// It also returns the name of the definition that it reached, if any.
func (root *schema) object(s *schema) (object *schema, definition string) {
	switch {
	case s.Items != nil:
		return root.object(s.Items)
	case len(s.AllOf) == 1:
		return root.object(s.AllOf[0])
	case s.Ref != "":
		name := path.Base(s.Ref)
		return cmp.Or(root.Definitions[name], s), name
	}
	return s, ""
}
