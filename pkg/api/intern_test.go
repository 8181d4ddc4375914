package api

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

func TestAMessagesEqualValuesAreHeldOnce(t *testing.T) {
	doc := sweep(41)
	asJSON, _ := json.Marshal([]Document{doc, doc})
	for enc, data := range map[Encoding][]byte{JSON: asJSON, MessagePack: codec.MustMarshal([]Document{doc, doc})} {
		read, err := ReadMessage(data, enc)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff([]Decoded{{Document: doc}, {Document: doc}}, read); diff != "" {
			t.Fatal(diff)
		}
		a, b := read[0].Document.Tasks[0], read[1].Document.Tasks[40]
		if &a.Command[0] != &b.Command[0] || reflect.ValueOf(a.Resources).Pointer() != reflect.ValueOf(b.Resources).Pointer() {
			t.Errorf("%s: equal values are not shared", enc)
		}
	}
}

func TestEachCopyOfABadValueIsRefused(t *testing.T) {
	for _, task := range []map[string]any{
		{"command": []any{"a", []any{}}},
		{"command": []any{"a\x00"}},
		{"command": []any{"a"}, "resources": map[string]any{"memory": "4gb"}},
		{"command": []any{"a"}, "resources": map[string]any{"CPU": "500m"}},
		{"command": []any{"a"}, "resources": map[string]any{"gpu": 1.5}},
	} {
		read, err := ReadMessage(codec.MustMarshal(slices.Repeat([]any{map[string]any{"tasks": []any{task}}}, 30)), MessagePack)
		if err != nil {
			t.Fatal(err)
		}
		for i, decoded := range read {
			if faults, _ := errors.AsType[Faults](decoded.Err); len(faults) != 1 {
				t.Errorf("copy %d of %v: %v", i, task, decoded.Err)
			}
		}
	}
}
