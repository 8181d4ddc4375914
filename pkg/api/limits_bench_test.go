package api

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// BenchmarkRefusal sets the dearest faulty messages that fit 8 MiB against a valid one.
func BenchmarkRefusal(b *testing.B) {
	type fields = map[string]any
	many := func(n int, item any) []any { return slices.Repeat([]any{item}, n) }
	numbered := func(n int, prefix string, value any) fields {
		m := make(fields, n)
		for i := range n {
			m[prefix+strconv.FormatInt(int64(i), 36)] = value
		}
		return m
	}
	tasks := func(items ...any) fields { return fields{"tasks": items} }
	valid := func(n int) (items []any) {
		for i := range n {
			items = append(items, Task{
				ID: fmt.Sprintf("train-%05d", i), Command: []string{"./train", "--fast"},
				Resources: Resources{CPU: 3152, Memory: 5600 << 20}, Require: Selector{"model": {In: []string{"A10", "T4"}}},
			})
		}
		return items
	}
	// Each builds a message whose size is in proportion to n.
	for _, c := range []struct {
		name  string
		build func(n int) any
	}{
		{"valid", func(n int) any { return tasks(valid(n * 7)...) }},
		{"fault in the last task", func(n int) any { return tasks(append(valid(n*7), 1)...) }},
		{"too many values", func(n int) any { return tasks(many(n*500, 1)...) }},
		{"numbers for tasks", func(n int) any { return many(n, tasks(many(500, 1e6)...)) }},
		{"empty tasks", func(n int) any { return many(n, tasks(many(300, fields{})...)) }},
		{"unknown fields", func(n int) any { return tasks(many(n*5, numbered(20, "comm", 1))...) }},
		{"unknown fields in each document", func(n int) any { return many(n, tasks(numbered(100, "comm", 1))) }},
		{"huge env", func(n int) any { return tasks(fields{"env": numbered(n*100, "-", "")}) }},
		{"bad names", func(n int) any { return tasks(many(n*10, fields{"tags": many(16, "a\nb")})...) }},
		{"bad names in each document", func(n int) any { return many(n, tasks(fields{"tags": many(200, "a\nb")})) }},
		{"huge gang", func(n int) any {
			first := fields{"command": []string{"a"}, "gang": "g", "after": many(30_000, "a")}
			return tasks(append([]any{first}, many(n*10, fields{"command": []string{"a"}, "gang": "g", "after": []string{"a"}})...)...)
		}},
		{"bad amounts", func(n int) any { return tasks(many(n*10, fields{"resources": numbered(8, "r", "4gb")})...) }},
	} {
		for _, enc := range []Encoding{JSON, MessagePack} {
			b.Run(fmt.Sprintf("%s/%s", c.name, enc), func(b *testing.B) {
				marshal := map[Encoding]func(any) ([]byte, error){JSON: json.Marshal, MessagePack: codec.Marshal}[enc]
				sample, _ := marshal(c.build(500))
				data, _ := marshal(c.build(min(maxDocuments, 500*8_000_000/len(sample))))
				b.ReportAllocs()
				for b.Loop() {
					read, err := ReadMessage(data, enc)
					if accepted := err == nil && read[0].Err == nil; accepted != (c.name == "valid") {
						b.Fatalf("accepted: %v", accepted)
					}
				}
				b.ReportMetric(float64(len(data))/1e6, "MB")
			})
		}
	}
}
