package api

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

const (
	typedYAML = `tasks:
  - id: café
    command: [sh, -c, "echo 😀"]
    env:
      SCRIPT: |
        one
        two
    exclusivity: exclusive
    resources: {memory: 4Gi}
    require: {site: Zürich}
    timeout: 1h30m
`
	typedJSON = `{"tasks": [
  {"id": "café", "command": ["sh", "-c", "echo 😀"], "env": {"SCRIPT": "one\ntwo\n"},
   "exclusivity": "exclusive", "resources": {"memory": "4Gi"}, "require": {"site": "Zürich"}, "timeout": "1h30m"}
]}
`
	typedSettings = `planner: pack
administrators: ["café"]
queues:
  - {name: a, percent: 100, max: {memory: 4Gi}}
preemption: {enabled: true, grace: 1h30m}
groups: [{zone: Zürich, overcommit: {cpu: 2}}]
`
)

func inUTF16(text string, bigEndian bool) (data []byte) {
	var order binary.AppendByteOrder = binary.LittleEndian
	if bigEndian {
		order = binary.BigEndian
	}
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

// Each habit is tried on every way in. It gives the clean result, or else an error with the cause in it.
func TestFilesAsPeopleSaveAndTypeThem(t *testing.T) {
	swap := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	crlf := swap("\n", "\r\n")
	habits := map[string]struct {
		spoil func(string) string
		cause string
	}{
		"Windows line ends":    {spoil: crlf},
		"old Mac line ends":    {spoil: swap("\n", "\r")},
		"a byte-order mark":    {spoil: func(s string) string { return "\ufeff" + s }},
		"two byte-order marks": {spoil: func(s string) string { return "\ufeff\ufeff" + s }},
		"PowerShell's >":       {spoil: func(s string) string { return string(inUTF16("\ufeff"+crlf(s), false)) }},
		"big-endian UTF-16":    {spoil: func(s string) string { return string(inUTF16("\ufeff"+s, true)) }},
		"stray spaces":         {spoil: swap("}\n", "}  \n", ", ", " ,  ", "4Gi", "4 GiB", "1h30m", "1 h 30 m")},
		"tabs after colons":    {spoil: swap(": ", ":\t")},
		"words in capitals":    {spoil: swap(": exclusive", ": EXCLUSIVE", `"exclusive"`, `" Exclusive"`, "pack", "Pack", "true", "True")},

		"UTF-16 without a mark": {func(s string) string { return string(inUTF16(s, false)) }, "without a byte-order mark"},
		"cut UTF-16":            {func(s string) string { return string(inUTF16("\ufeff"+s, false)) + "x" }, "UTF-16"},
		"UTF-32":                {func(s string) string { return "\xff\xfe\x00\x00" + s }, "UTF-32"},
		"Latin-1":               {swap("é", "\xe9"), "UTF-8"},
		"an accent apart":       {swap("é", "e\u0301"), "accent"},
		"a value's accent":      {swap("ü", "u\u0308"), "accent"},
		"a key in capitals":     {swap("tasks", "Tasks", "queues", "QUEUES"), "did you mean"},
		"a resource's case":     {swap("memory", "Memory"), "write memory"},
		"a unit's case":         {swap("4Gi", "4gi"), "case-sensitive"},
		"a duration's case":     {swap("1h30m", "1H30M"), "case-sensitive"},
		"no-break indentation":  {swap("\n  ", "\n\u00a0\u00a0"), "no-break space"},
		"no-break after colons": {swap(": ", ":\u00a0"), "no-break space"},
		"no-break after commas": {swap(", ", ",\u00a0"), "no-break space"},
		"a zero-width space":    {swap("[", "[\u200b"), "invisible character"},
		"curly quotes":          {swap(`"echo 😀"`, "“echo 😀”", `["café"]`, "[‘café’]"), "curly quote"},
		"a curly closing quote": {swap(`😀"`, "😀”", `café"]`, "café”]"), "curly quote"},
	}
	file := func(name string) func(string) (any, error) {
		return func(text string) (any, error) { return ReadDocument(name, []byte(text), ForSubmit) }
	}
	for way, c := range map[string]struct {
		clean string
		read  func(string) (any, error)
	}{
		"YAML": {typedYAML, file("job.yaml")}, "JSON": {typedJSON, file("JOB.JSON")}, "piped JSON": {typedJSON, file("stdin")},
		"settings": {typedSettings, func(text string) (any, error) { return ReadSettings("pool.yaml", []byte(text)) }},
		"message": {typedJSON, func(text string) (any, error) {
			read, err := ReadMessage([]byte(text), JSON)
			if err != nil {
				return nil, err
			}
			return read[0].Document, read[0].Err
		}},
	} {
		want, err := c.read(c.clean)
		if err != nil {
			t.Fatalf("%s: %v", way, err)
		}
		for name, habit := range habits {
			got, err := c.read(habit.spoil(c.clean))
			if habit.cause == "" && (err != nil || !cmp.Equal(want, got)) || !strings.Contains(errorText(err), habit.cause) {
				t.Errorf("%s with %s: got %+v, %v; want %q", way, name, got, err, habit.cause)
			}
		}
	}
}

func TestCommonMistakesAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"a.yaml", "tasks:\n\t- id: a", "not tabs"},
		{"a.yaml", "tasks:\n  - id: a\n\tzone: b", "tab"},
		{"a.yaml", `tasks: [{require: {arch: "arm64 "}}]`, `"arm64 " starts or ends with white space`},
		{"a.yaml", `hosts: [{id: h, labels: {arch: "arm64\r"}}]`, `"arm64\r" starts or ends with white space`},
		{"a.yaml", `hosts: [{id: ..}]`, "directory"},
		{"a.yaml", `tasks: [{timeout: 1 5m}]`, "write a duration"},
		{"a.json", "{\"tasks\": [{\"id\": \"a\tb\"}]}", "a tab"},
		{"a.json", `{"tasks": [{"command": ["C:\work"]}]}`, "backslash"},
	} {
		if _, err := ReadDocument(c[0], []byte(c[1]), ForPlan); !strings.Contains(errorText(err), c[2]) {
			t.Errorf("%q: got %v, want %q", c[1], err, c[2])
		}
	}
}

func TestLookalikesAreKeptWhereTheyAreMeant(t *testing.T) {
	doc, err := ReadDocument("", []byte("# “a”\u00a0\ntasks: [{command: [it’s, '“a”', \"\u00a0b\", 日本\u3000語]}]"), ForSubmit)
	if err != nil || !cmp.Equal(doc.Tasks[0].Command, []string{"it’s", "“a”", "\u00a0b", "日本\u3000語"}) {
		t.Errorf("got %+v, %v", doc, err)
	}
}
