package api

import (
	"errors"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

func TestWorkThatCannotRunIsRefusedButCanBePlanned(t *testing.T) {
	large := strings.Repeat("x", 150_000)
	for text, want := range map[string]string{
		`tasks: [{command: [a], resources: {memory: 4096}}]`:                          "tasks[0].resources.memory: 4096 bytes are too few for any program: give at least 1Mi, or if you meant megabytes, write 4096Mi",
		`services: [{name: s, command: [a], resources: {memory: 512}}]`:               "services[0].resources.memory: 512 bytes",
		`services: [{name: s, command: [a], partition_resources: {0: {memory: 64}}}]`: "write 64Mi",
		`tasks: [{command: [a], env: {SMALL: x, BLOB: LARGE}}]`:                       "tasks[0].env.BLOB: the variable takes 150005 bytes",
		`tasks: [{command: [a, LARGE]}]`:                                              "tasks[0].command[1]: an argument takes 150000 bytes",
		`services: [{name: s, command: [a], env: {BLOB: LARGE}}]`:                     "services[0].env.BLOB: the variable",
		`services: [{name: s, command: [a], ready: [b, LARGE]}]`:                      "services[0].ready[1]: an argument",
	} {
		data := []byte(strings.Replace(text, "LARGE", large, 1))
		if _, err := ReadDocument("a.yaml", data, ForSubmit); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "xxx") {
			t.Errorf("%s gives %.300v, want %q", text, err, want)
		}
		if _, err := ReadDocument("a.yaml", data, ForPlan); err != nil {
			t.Errorf("%s cannot be planned: %v", text, err)
		}
	}
	for _, text := range []string{
		`tasks: [{command: [a], resources: {memory: 0, seats: 4096}}, {command: [a], resources: {memory: 1048576}}]`,
		`services: [{name: served-in-go, resources: {memory: 512}}]`,
	} {
		if _, err := ReadDocument("a.yaml", []byte(text), ForSubmit); err != nil {
			t.Errorf("%s gives %v", text, err)
		}
	}
	_, err := ReadSettings("pool.yaml", []byte(`queues: [{name: a, queues: [{name: b, max: {memory: 64000}}]}]`))
	if err == nil || !strings.Contains(err.Error(), "queues[0].queues[0].max.memory: 64000 bytes") {
		t.Errorf("a queue's maximum of 64000 bytes gives %v", err)
	}
}

func TestTheLimitOnAVariableIsTheKernels(t *testing.T) {
	if runtime.GOOS != "linux" || syscall.Getpagesize() != 4096 {
		t.Skip("the limit is that of Linux with pages of 4 KiB")
	}
	for _, size := range []int{maxExecBytes, maxExecBytes + 1} {
		value := strings.Repeat("x", size-len("A="))
		cmd := exec.CommandContext(t.Context(), "true")
		cmd.Env = []string{"A=" + value}
		ran := cmd.Run()
		checked := Document{Tasks: []Task{{Command: cmd.Args, Env: map[string]string{"A": value}}}}.Validate(ForSubmit)
		if errors.Is(ran, syscall.E2BIG) != (checked != nil) {
			t.Errorf("at %d bytes the kernel says %v, and Validate says %v", size, ran, checked)
		}
	}
}

func TestAMarkdownFenceIsNamed(t *testing.T) {
	const document = "tasks:\n  - command: [a]\n"
	for _, c := range []struct{ name, text, at string }{
		{"a.yaml", "```yaml\n" + document + "```\n", "a.yaml:1:"},
		{"a.yaml", "\ufeff\r\n  ```\r\n" + document, "a.yaml:2:"},
		{"a.yaml", "~~~yaml\n" + document + "~~~", "a.yaml:1:"},
		{"a.yaml", document + "```", "a.yaml:3:"},
		{"a.yaml", "Save this as a file\n\n```yaml\n" + document + "```\n", "a.yaml:3:"},
		{"a.json", "```json\n{\"tasks\": []}\n```\n", "a.json:1:"},
	} {
		_, err := ReadDocument(c.name, []byte(c.text), ForSubmit)
		if err == nil || !strings.HasPrefix(err.Error(), c.at) || !strings.Contains(err.Error(), "Markdown code fence") {
			t.Errorf("%q gives %v", c.text, err)
		}
	}
	inScript := "tasks:\n  - command:\n      - |\n        ```\n    env: [\n"
	if _, err := ReadDocument("a.yaml", []byte(inScript), ForSubmit); err == nil || strings.Contains(err.Error(), "fence") {
		t.Errorf("a fault after a script that holds a fence gives %v", err)
	}
}

func TestAScriptInADocumentSavedOnWindowsHasPlainLineEnds(t *testing.T) {
	const text = "tasks:\n  - command:\n      - sh\n      - -c\n      - |\n        a\n\n        b\n      - >+\n        c\n        d\n\n      - \"e\n\n        f\"\n"
	doc, err := ReadDocument("a.yaml", []byte(strings.ReplaceAll(text, "\n", "\r\n")), ForSubmit)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := strings.Join(doc.Tasks[0].Command[2:], "|"), "a\n\nb\n|c d\n\n|e\nf"; got != want {
		t.Errorf("the scripts are %q, want %q", got, want)
	}
}
