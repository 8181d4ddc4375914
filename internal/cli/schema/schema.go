// Package schema holds the JSON Schemas that "billet schema" prints. tools/genschema writes
// them, so the binary does not link the generator.
package schema

import _ "embed"

//go:embed document.json
var document string

//go:embed settings.json
var settings string

// Document returns the schema of a file for submit, dev, plan or bench.
func Document() string { return document }

// Settings returns the schema of a file for "billet settings apply".
func Settings() string { return settings }
