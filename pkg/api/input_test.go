package api

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestInputsAreReadInShortAndInFull(t *testing.T) {
	doc, err := ReadDocument("job.yaml", []byte(`
tasks:
  - {id: build, command: [make], outputs: [bin]}
  - command: [./run-tests]
    after: [build]
    inputs:
      - .
      - 1.10
      - {path: ../data/small.csv, to: data/input.csv}
      - {task: build, to: bin}
    outputs: [report.xml, "logs/**/*.txt"]
`), ForSubmit)
	if err != nil {
		t.Fatal(err)
	}
	want := []Input{{Path: "."}, {Path: "1.10"}, {Path: "../data/small.csv", To: "data/input.csv"}, {Task: "build", To: "bin"}}
	if diff := cmp.Diff(want, doc.Tasks[1].Inputs); diff != "" {
		t.Error(diff)
	}
}

func TestFaultsInFilesNameTheirField(t *testing.T) {
	for fields, want := range map[string]string{
		"inputs: [{to: x}]":                 "inputs[0]: an input needs a path or a task",
		"inputs: ['']":                      "inputs[0]: an input needs a path or a task",
		"inputs: [{path: a, to: ../x}]":     `inputs[0].to: "../x" is not beneath`,
		"inputs: [{path: a, to: /x}]":       `inputs[0].to: "/x" is not beneath`,
		"inputs: [{task: build}]":           "inputs[0].task: \"build\" must end before its outputs exist: add it to after",
		"inputs: [{task: b, path: a}]":      "inputs[0]: an input is either",
		"inputs: [{manifest: abc}]":         `inputs[0].manifest: "abc" is not a SHA-256`,
		"inputs: [{pth: a}]":                `did you mean "path"?`,
		"inputs: .":                         "inputs: expected a list",
		"outputs: [a/../../b]":              `outputs[0]: "a/../../b" is not beneath`,
		"outputs: [/etc/passwd]":            `outputs[0]: "/etc/passwd" is not beneath`,
		"outputs: ['']":                     "outputs[0]: an output is empty",
		"outputs: ['a[1']":                  `outputs[0]: "a[1" is not a pattern`,
		"workdir: shared":                   `workdir: "shared" is relative`,
		"workdir: /shared, inputs: [a.txt]": "workdir: inputs would overwrite",
	} {
		_, err := ReadDocument("job.yaml", []byte("tasks: [{command: [ls], "+fields+"}]"), ForSubmit)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
	for fields, want := range map[string]string{
		"inputs: [.]":                         "inputs are for a command",
		"command: [ls], inputs: [{task: t1}]": "a service cannot wait for a task",
	} {
		_, err := ReadDocument("job.yaml", []byte("services: [{name: s, "+fields+"}]"), ForSubmit)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}

func TestInputsAreEqualByContentAndPlace(t *testing.T) {
	task := func(inputs ...Input) Task { return Task{Inputs: inputs} }
	a, b := Input{Manifest: "m1", Digest: "a"}, Input{Manifest: "m2", Digest: "b"}
	if !task(a).Equal(task(Input{Manifest: "touched", Digest: "a"})) {
		t.Error("other times make another task")
	}
	for name, other := range map[string]Task{
		"content": task(b, b), "order": task(b, a), "place": task(a, Input{Manifest: "m2", Digest: "b", To: "x"}),
	} {
		if task(a, b).Equal(other) {
			t.Errorf("another %s makes the same task", name)
		}
	}
}
