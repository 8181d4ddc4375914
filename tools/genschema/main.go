// Command genschema writes the JSON Schemas of documents and settings, for editors. It takes
// them from the declarations in pkg/api: each field's type, its json tag, the first paragraph
// of its comment, and its "//schema:" line (see markers.go).
//
// A schema has the shape and the usual spelling of each field. Package api has the last
// word: it accepts more spellings, and knows the rules that span fields.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

//go:generate go run .

// root is the repository's, from this directory.
const root = "../.."

// outputDirs has the published copy, and the one that the binary embeds.
var outputDirs = [...]string{"docs/schema", "internal/cli/schema"}

func main() {
	if err := write(); err != nil {
		fmt.Fprintln(os.Stderr, "genschema:", err)
		os.Exit(1)
	}
}

func write() error {
	files, err := generate()
	if err != nil {
		return err
	}
	for name, data := range files {
		for _, dir := range outputDirs {
			if err := os.WriteFile(filepath.Join(root, dir, name), data, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}

// generate returns the schemas by the names of their files.
func generate() (map[string][]byte, error) {
	declared, err := readDeclarations(filepath.Join(root, "pkg/api"))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for name, build := range map[string]func(declarations) (*schema, error){
		"document.json": documentSchema,
		"settings.json": settingsSchema,
	} {
		s, err := build(declared)
		if err != nil {
			return nil, err
		}
		var out bytes.Buffer
		enc := json.NewEncoder(&out)
		enc.SetIndent("", "  ")
		if err := enc.Encode(s); err != nil {
			return nil, err
		}
		// The library writes a later draft's keyword. Editors know draft 7 best.
		files[name] = bytes.ReplaceAll(out.Bytes(), []byte("$defs"), []byte("definitions"))
	}
	return files, nil
}
