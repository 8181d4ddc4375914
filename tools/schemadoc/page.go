package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

const introduction = `<!-- Made by: go generate ./tools/schemadoc -->
# Fields

Every field of a [document](document.md) and of the pool's settings, as the [JSON Schema](schema/) gives it.
A settings file has the fields under [Settings](#settings) at its top level.
`

// section is one table. Its path is the fields that lead from a document to the object that it describes.
type section struct {
	title string
	path  string
}

func sections() []section {
	return []section{
		{"Document", ""},
		{"Task", "tasks"},
		{"Service", "services"},
		{"Settings", "settings"},
		{"Queue", "settings.queues"},
		{"Group", "settings.groups"},
		{"Topology", "settings.topology"},
		{"Rebalance", "settings.rebalance"},
		{"Host", "hosts"},
		{"Current replica", "current"},
	}
}

type page struct {
	strings.Builder
	root *schema
	// titles has the section of each object that has one.
	titles map[*schema]string
}

func fieldsPage(schemaFile string) (string, error) {
	root, err := readSchema(schemaFile)
	if err != nil {
		return "", err
	}
	p := page{root: root, titles: map[*schema]string{}}
	var objects []*schema
	for _, s := range sections() {
		object, err := p.objectAt(s.path)
		if err != nil {
			return "", err
		}
		p.titles[object] = s.title
		objects = append(objects, object)
	}
	p.WriteString(introduction)
	for _, object := range objects {
		fmt.Fprintf(&p, "\n## %s\n\n| Field | Meaning |\n|---|---|\n", p.titles[object])
		p.writeRows("", object)
	}
	return p.String(), nil
}

func (p *page) objectAt(path string) (*schema, error) {
	object := p.root
	if path == "" {
		return object, nil
	}
	for name := range strings.SplitSeq(path, ".") {
		field := object.Properties[name]
		if field == nil {
			return nil, fmt.Errorf("the schema has no field %s", path)
		}
		object, _ = p.root.object(field)
	}
	return object, nil
}

// writeRows writes a row for each field of object. A nested object gets a link if it is
// described elsewhere, and otherwise rows of its own.
func (p *page) writeRows(prefix string, object *schema) {
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		field := object.Properties[name]
		sentences := describe(field)
		if slices.Contains(object.Required, name) {
			sentences = append(sentences, "Required.")
		}
		nested, definition := p.root.object(field)
		link := p.linkTo(nested, definition)
		if link != "" {
			sentences = append(sentences, "See "+link+".")
		}
		fmt.Fprintf(p, "| `%s%s` | %s |\n", prefix, name, strings.Join(sentences, " "))
		if link == "" {
			p.writeRows(prefix+name+".", nested)
		}
	}
}

// linkTo returns "" for an object that is described nowhere else.
func (p *page) linkTo(object *schema, definition string) string {
	switch title := p.titles[object]; {
	case title != "":
		return fmt.Sprintf("[%s](#%s)", title, strings.ReplaceAll(strings.ToLower(title), " ", "-"))
	case definition == "Resources":
		return "[Quantities](document.md#quantities)"
	case definition == "Selector":
		return "[Label requirements](document.md#label-requirements)"
	}
	return ""
}

// describe gives a field's description, and then its values and its default where that leaves them out.
func describe(field *schema) []string {
	escape := strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`)
	sentences := []string{escape.Replace(field.Description)}
	if len(field.Enum) > 0 {
		sentences = append(sentences, "One of `"+strings.Join(field.Enum, "`, `")+"`.")
	}
	hasRange := field.Minimum != "" && field.Maximum != ""
	if hasRange && !strings.Contains(field.Description, "from "+field.Minimum.String()) {
		sentences = append(sentences, fmt.Sprintf("From %s to %s.", field.Minimum, field.Maximum))
	}
	if field.Default != nil && !strings.Contains(field.Description, "default") {
		value := strings.Join(strings.Fields(string(field.Default)), "")
		sentences = append(sentences, "Default `"+strings.ReplaceAll(value, `"`, "")+"`.")
	}
	return sentences
}
