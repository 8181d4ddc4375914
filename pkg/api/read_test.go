package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

// fullDocument sets every field of its second task and of its host.
func fullDocument() Document {
	return Document{
		Traceparent: traceparent,
		Tasks: []Task{{ID: "build", Command: []string{"make"}}, {
			ID: "007", Command: []string{"./bench", "1.10", "no", "true", "~", "", "😀\t<"},
			Env: map[string]string{"MODE": "0x1F", "DAY": "2024-01-02"}, Context: "nightly", Exclusivity: Exclusive,
			Resources: Resources{CPU: 500, Memory: 4 << 30, GPU: 500, "seats": 2},
			Require: Selector{
				"model": {In: []string{"A10", "T4"}},
				"vram":  {Not: []string{"24"}, Exists: new(true), GT: new(0.0), GTE: new(16.0), LT: new(80.5), LTE: new(1e21)},
			},
			Tags: []string{"ssd"}, Zone: "eu-1", Pod: "p1", Cluster: "c1", Planner: LeastTasks, Queue: "research",
			Avoid:    &Avoid{Zones: []string{"us"}, Pods: []string{"p2"}, Clusters: []string{"c2", "c3"}, Hosts: []string{"h2"}},
			Priority: -10, Retries: 2, Timeout: Duration(30 * time.Minute), After: []string{"build", "elsewhere"}, AfterFailure: true,
		}},
		Hosts: []Host{{
			ID: "h1", Zone: "eu-1", Pod: "p1", Cluster: "c1", Capacity: Resources{CPU: 8000, GPU: 2000},
			Labels: map[string]string{"cuda": "12.10"}, Tags: []string{"ssd"}, MaxTasks: 15, MemoryThreshold: 80, Disabled: true,
		}},
	}
}

const fullYAML = `traceparent: ` + traceparent + `
tasks:
  - {id: build, command: [make], env: {}, zone: null}
  - id: 007
    command: [./bench, 1.10, no, true, ~, "", "😀\t<"]
    env: {MODE: 0x1F, DAY: 2024-01-02}
    context: nightly
    exclusivity: " Exclusive"
    resources: {cpu: 500m, memory: 4Gi, gpu: 0.5, seats: 2}
    require:
      model: [A10, T4]
      vram: {not: 24, exists: true, gt: 0, gte: 16, lt: 80.5, lte: 1e21}
    <<: [&place {tags: [ssd], zone: eu-1, <<: {pod: p1, cluster: c1, zone: lost}}, {pod: lost, queue: lost}]
    avoid: {zones: [us], pods: [p2], clusters: [c2, c3], hosts: [h2]}
    planner: Least-Tasks
    queue: research
    priority: -10
    retries: 2
    timeout: 30m
    after: [build, elsewhere]
    after_failure: yes
services: []
hosts:
  - {id: h1, <<: *place, capacity: {cpu: 8, gpu: 2}, labels: {cuda: 12.10}, max_tasks: 15, memory_threshold: 80, disabled: true}
current:
`

func mustJSON(t testing.TB, v any) []byte {
	t.Helper()
	data, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestReadDocument(t *testing.T) {
	tabbed, err := json.MarshalIndent(fullDocument(), "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain.yaml":   fullYAML,
		"windows.yaml": "\ufeff" + strings.ReplaceAll(fullYAML, "\n", "\r\n"),
		"fenced.yaml":  "---\n" + fullYAML + "---\n# nothing more\n",
		"tabbed.json":  "\ufeff" + string(tabbed),
		"-":            strings.ReplaceAll(string(tabbed), "😀", `\ud83d\ude00`),
	} {
		got, err := ReadDocument(name, []byte(text), ForPlan)
		if diff := cmp.Diff(fullDocument(), got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestDocumentsOfAMessageStandAlone(t *testing.T) {
	good := fullDocument()
	good.Hosts = nil
	message := []any{
		good,
		Document{Tasks: []Task{{Retries: -1}}, Traceparent: traceparent},
		7,
		Document{Tasks: good.Tasks, Traceparent: "00-" + strings.Repeat("0", 32) + traceparent[35:]},
	}
	want := []Document{good, {Traceparent: traceparent}, {}, {Tasks: good.Tasks}}
	wantFields := [][]string{nil, {"tasks[0].command", "tasks[0].retries"}, {""}, nil}
	for enc, data := range map[Encoding][]byte{JSON: mustJSON(t, message), MessagePack: codec.MustMarshal(message)} {
		read, err := ReadMessage(data, enc)
		if err != nil || len(read) != len(want) {
			t.Fatalf("%s: %d documents, %v", enc, len(read), err)
		}
		for i, got := range read {
			var fields []string
			faults, _ := errors.AsType[Faults](got.Err)
			for _, f := range faults {
				fields = append(fields, f.Field)
			}
			if diff := cmp.Diff(want[i], got.Document) + cmp.Diff(wantFields[i], fields); diff != "" {
				t.Errorf("%s, document %d: %s", enc, i, diff)
			}
		}
	}
}

func TestUnreadableMessages(t *testing.T) {
	for _, c := range []struct {
		enc        Encoding
		data, want string
	}{
		{JSON, "", "1:1: not valid JSON: unexpected end of JSON input"},
		{JSON, "{\"tasks\":\n [1,]}", "2:5: not valid JSON: invalid character looking for beginning of value: " +
			"JSON takes no comments, trailing commas, single quotes or NaN"},
		{JSON, "\x81\xa1a\x01", "1:1: not valid JSON: it must be UTF-8 text (MessagePack needs Content-Type: application/msgpack)"},
		{JSON, "[]", `1:1: the message holds no document: send {"tasks": [...]}, or an array of those`},
		{JSON, strings.Repeat("[", 40) + strings.Repeat("]", 40), "1:33: lists and maps nest deeper than 32 levels, which no field needs"},
		{MessagePack, "\xdd\xff\xff\xff\xff", "MessagePack declares more content than the message holds"},
		{MessagePack, "\xdc\x27\x11" + strings.Repeat("\x80", 10001), "the message holds 10001 documents: send at most 10000 at once"},
		{MessagePack, "\xdd\x00\x40\x00\x00" + strings.Repeat("\x80", 1<<22), "more than 1048577 values: split the work into several submissions"},
		{"xml", "<a/>", `unknown encoding "xml": use json or msgpack`},
	} {
		if _, err := ReadMessage([]byte(c.data), c.enc); errorText(err) != c.want {
			t.Errorf("%s:\n got %v\nwant %s", quote(c.data), err, c.want)
		}
	}
}

func BenchmarkReadMessage(b *testing.B) {
	for _, n := range []int{1, 1000} {
		var doc Document
		for i := range n {
			doc.Tasks = append(doc.Tasks, Task{
				ID: fmt.Sprintf("train-%04d", i), Command: []string{"./train", "--fast"},
				Resources: Resources{CPU: 3152, Memory: 5600 << 20, GPU: 590},
				Require:   Selector{"gpu_model": {In: []string{"A10", "T4"}}},
			})
		}
		run := func(enc Encoding, data []byte) {
			b.Run(fmt.Sprintf("%s/%d", enc, n), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if read, err := ReadMessage(data, enc); err != nil || read[0].Err != nil {
						b.Fatal(read, err)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/task")
			})
		}
		run(MessagePack, codec.MustMarshal(doc))
		run(JSON, mustJSON(b, doc))
	}
}

func TestWhichTraceparentsAreKept(t *testing.T) {
	const ids = "-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-"
	for given, want := range map[string]string{
		"00" + ids + "09":                  "00" + ids + "09",
		"01" + ids + "01-more":             "01" + ids + "01",
		"00" + ids + "01-":                 "",
		"ff" + ids + "01":                  "",
		"00" + ids + "0g":                  "",
		"00" + strings.ToUpper(ids) + "01": "",
	} {
		if got := validTraceparent(given); got != want {
			t.Errorf("%q is kept as %q, want %q", given, got, want)
		}
	}
}
