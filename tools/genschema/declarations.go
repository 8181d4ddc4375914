package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strings"
)

// declaration is what the comment on a struct's field says.
type declaration struct {
	description string
	markers     []string
}

// declarations is keyed by a type's name and a field's name in documents, as in "Task.retry_delay".
type declarations map[string]declaration

func readDeclarations(dir string) (declarations, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	declared := declarations{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				declared.addFields(spec)
			}
		}
	}
	return declared, nil
}

func (declared declarations) addFields(spec *ast.TypeSpec) {
	s, ok := spec.Type.(*ast.StructType)
	if !ok {
		return
	}
	for _, f := range s.Fields.List {
		if f.Doc == nil || f.Tag == nil || len(f.Names) == 0 {
			continue
		}
		d := declaration{description: describe(f.Names[0].Name, f.Doc.Text())}
		for _, line := range f.Doc.List {
			if markers, ok := strings.CutPrefix(line.Text, "//schema:"); ok {
				d.markers = strings.Fields(markers)
			}
		}
		declared[spec.Name.Name+"."+jsonName(reflect.StructTag(strings.Trim(f.Tag.Value, "`")))] = d
	}
}

func jsonName(tag reflect.StructTag) string {
	name, _, _ := strings.Cut(tag.Get("json"), ",")
	return name
}

// describe turns "Zone is the zone to run in." into "The zone to run in."
func describe(goName, comment string) string {
	paragraph, _, _ := strings.Cut(comment, "\n\n")
	text := strings.Join(strings.Fields(paragraph), " ")
	for _, subject := range []string{goName + " is ", goName + " are ", goName + " "} {
		if rest, ok := strings.CutPrefix(text, subject); ok {
			return strings.ToUpper(rest[:1]) + rest[1:]
		}
	}
	return text
}
