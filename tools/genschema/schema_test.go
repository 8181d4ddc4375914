package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/billet-sched/billet/pkg/api"
)

// checker pairs an independent validator of a schema with Billet's own reader.
type checker struct {
	schema *jsonschema.Schema
	read   func(data []byte) error
}

func checkers(t *testing.T) (document, settings checker) {
	document = checker{compile(t, "document.json"), func(data []byte) error {
		purpose := api.ForSubmit
		if top, _ := asJSON(t, data).(map[string]any); top["hosts"] != nil {
			purpose = api.ForPlan
		}
		_, err := api.ReadDocument("test", data, purpose)
		return err
	}}
	settings = checker{compile(t, "settings.json"), func(data []byte) error {
		_, err := api.ReadSettings("test", data)
		return err
	}}
	return document, settings
}

func generated(t *testing.T) map[string][]byte {
	files, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// compile also checks the schema against the schema of schemas.
func compile(t *testing.T, name string) *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("billet.json", asJSON(t, generated(t)[name])); err != nil {
		t.Fatal(err)
	}
	compiled, err := compiler.Compile("billet.json")
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func marshal(t *testing.T, v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// asJSON reads YAML as an editor does, where every key is text.
func asJSON(t *testing.T, data []byte) any {
	var root yaml.Node
	if err := yaml.Load(data, &root); err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	var keysAsText func(*yaml.Node)
	keysAsText = func(n *yaml.Node) {
		for i, child := range n.Content {
			if n.Kind == yaml.MappingNode && i%2 == 0 && child.Value != "<<" {
				child.Tag = "!!str"
			}
			keysAsText(child)
		}
	}
	keysAsText(&root)
	var value any
	if err := root.Decode(&value); err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(marshal(t, value)))
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func (j checker) expect(t *testing.T, valid bool, text string) {
	t.Helper()
	bySchema, byBillet := j.schema.Validate(asJSON(t, []byte(text))), j.read([]byte(text))
	if (bySchema == nil) != valid || (byBillet == nil) != valid {
		t.Errorf("%s\nshould be valid: %t\nthe schema: %v\nBillet: %v", text, valid, bySchema, byBillet)
	}
}

func TestTheCommittedCopiesAreCurrent(t *testing.T) {
	for name, want := range generated(t) {
		for _, dir := range outputDirs {
			committed, err := os.ReadFile(filepath.Join(root, dir, name))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(string(committed), string(want)); diff != "" {
				t.Errorf("%s/%s is out of date; run: go generate ./tools/genschema\n%s", dir, name, diff)
			}
		}
	}
}

func TestExamplesPass(t *testing.T) {
	document, settings := checkers(t)
	found := 0
	err := filepath.WalkDir(root+"/examples", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "node_modules":
			return fs.SkipDir
		case filepath.Ext(path) != ".yaml":
			return nil
		}
		data, err := os.ReadFile(path)
		found++
		if strings.Contains(entry.Name(), "settings") {
			settings.expect(t, true, string(data))
		} else {
			document.expect(t, true, string(data))
		}
		return err
	})
	if err != nil || found == 0 {
		t.Fatalf("found %d examples: %v", found, err)
	}
}

func TestTheManualsDocumentsPass(t *testing.T) {
	document, _ := checkers(t)
	page, err := os.ReadFile(root + "/docs/document.md")
	blocks := regexp.MustCompile("(?s)```yaml\n((?:#[^\n]*\n)*(?:tasks|services):.*?)```").FindAllSubmatch(page, -1)
	if err != nil || len(blocks) == 0 {
		t.Fatalf("found %d documents: %v", len(blocks), err)
	}
	for _, block := range blocks {
		document.expect(t, true, string(block[1]))
	}
}

func TestSpellingsAndMistakes(t *testing.T) {
	document, settings := checkers(t)
	defaults := string(marshal(t, api.Settings{}.WithDefaults()))
	for _, c := range []struct {
		checker
		frame     string
		good, bad []string
	}{
		{document, "%s", []string{"{hosts: [], tasks: [{id: a}]}", "{hosts: [{id: 7, labels: {ram: 16}}], settings: " + defaults + "}"},
			[]string{"task: []", "tasks: {command: [ls]}", "- command: [ls]", "tasks: [{id: a}]", "tasks: [{command: ls -l}]", "tasks: [{command: []}]",
				"hosts: [{zone: a}]", "hosts: [{id: a b}]", "{hosts: [], current: [{service: db, host: h1}]}"}},
		{document, "tasks: [{command: [sleep, 10, true], %s}]", []string{
			"resources: {cpu: 500m, memory: 1.5Gi, gpu: 0.5, seats: 3}", "resources: {cpu: '2', memory: 4 GB, disk: 10k}", "timeout: 1h30m", "id: 7",
			"require: {a: b, c: [1, d], e: {not: f, in: [g]}, h: {gte: 1, lt: 2.5}, i: {exists: false}}", "env: {A: 1, b_2: ''}", "avoid: {hosts: [h1]}",
		}, []string{
			"retrys: 1", "exclusivity: alone", "resources: {memory: 4Gx}", "resources: {memory: 400m}", "resources: {memory: 4gb}", "resources: {cpu: 2Gi}",
			"resources: {cpu: -1}", "resources: {memory: 0.5}", "resources: {mem: 1Gi}", "resources: {gpus: 1}", "timeout: 30", "timeout: 2d", "tags: ssd",
			"after: build", "env: [A=b]", "env: {A=b: c}", "env: {BILLET_TASK: a}", "require: {a: []}", "require: {a: {}}", "require: {a: {above: 1}}",
			"zone: eu/p1", "gang: true", "id: a b", "avoid: [h1]", "priority: high", "retries: 1.5",
		}},
		{document, "services: [{name: db, partitions: 4, %s}]", []string{
			"spread: label:rack", "spread: zone", "barred: {3: [h1], 2: h2}", "partition_resources: {3: {memory: 8Gi}}", "roles: [{name: leader}]",
		}, []string{"spread: rack", "barred: {first: [h1]}", "roles: [leader]", "roles: [{count: 1}]", "ready: /bin/true", "delay: 5"}},
		{settings, "%s", []string{defaults, "queues: [{name: a, percent: 100%, max: {gpu: 2}, queues: [{name: 007}]}]"}, []string{
			"tasks: []", "planner: best", "topology: {thresholds: {cpu: 85}}", "overcommit: {gpu: 2}", "preemption: true", "queues: [{percent: 100}]",
			"queues: [{name: a, queues: [{name: b, maximum: 1}]}]", "queues: [{name: a, max_percent: 0}]", "queues: [{name: a, submitters: []}]",
		}},
	} {
		for _, text := range c.good {
			c.expect(t, true, fmt.Sprintf(c.frame, text))
		}
		for _, text := range c.bad {
			c.expect(t, false, fmt.Sprintf(c.frame, text))
		}
	}
}
