package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestThePageMatchesTheSchema(t *testing.T) {
	want, err := fieldsPage("../../docs/schema/document.json")
	if err != nil {
		t.Fatal(err)
	}
	committed, err := os.ReadFile("../../docs/fields.md")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, string(committed)); diff != "" {
		t.Errorf("docs/fields.md differs from the schema; run: go generate ./tools/schemadoc\n%s", diff)
	}
}
