// Command schemadoc writes docs/fields.md, the tables of a document's fields, from the JSON Schema of documents.
package main

//go:generate go run . ../../docs/schema/document.json ../../docs/fields.md

import (
	"fmt"
	"os"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: schemadoc SCHEMA PAGE")
		os.Exit(2)
	}
	page, err := fieldsPage(os.Args[1])
	if err == nil {
		err = os.WriteFile(os.Args[2], []byte(page), 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "schemadoc:", err)
		os.Exit(1)
	}
}
