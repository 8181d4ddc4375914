package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// Each limit admits its own size and refuses one more, whether the document is read or built.
func TestLimitsOnListsAndMaps(t *testing.T) {
	names := func(n int) map[string]string {
		m := map[string]string{}
		for i := range n {
			m[fmt.Sprint("v", i)] = ""
		}
		return m
	}
	for field, c := range map[string]struct {
		limit int
		build func(n int) Document
	}{
		"tasks[0].env":     {maxEntries, func(n int) Document { return Document{Tasks: []Task{{Env: names(n)}}} }},
		"hosts[0].labels":  {maxEntries, func(n int) Document { return Document{Hosts: []Host{{ID: "h", Labels: names(n)}}} }},
		"tasks[0].command": {maxItems, func(n int) Document { return Document{Tasks: []Task{{Command: slices.Repeat([]string{"a"}, n)}}} }},
		"services[0].roles": {maxRoles, func(n int) Document {
			s := Service{Name: "s"}
			for name := range names(n) {
				s.Roles = append(s.Roles, Role{Name: name, Count: 1})
			}
			return Document{Services: []Service{s}}
		}},
	} {
		for _, n := range []int{c.limit, c.limit + 1} {
			doc := c.build(n)
			_, read := ReadDocument("", mustJSON(t, doc), ForPlan)
			for _, err := range []error{read, doc.Validate(ForPlan)} {
				if refused := strings.Contains(errorText(err), fmt.Sprintf("%s: %d items are too many", field, n)); refused != (n > c.limit) || !refused && err != nil {
					t.Errorf("%s with %d: %v", field, n, err)
				}
			}
		}
	}
}

func TestLimitsOnFilesAndMessages(t *testing.T) {
	if _, err := ReadDocument("", make([]byte, MaxFileBytes+1), ForPlan); !strings.Contains(errorText(err), "larger than 128 MiB") {
		t.Errorf("a huge file: %v", err)
	}
	list := func(n int, item string) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	for text, want := range map[string]string{
		list(3, `{"tasks":`+list(70_000, "{}")+"}"): "lists 210000 tasks and services: send at most 200000",
		`{"tasks":` + list(1_000_000, "1") + "}":    "more than 1000000 values",
	} {
		if _, err := ReadMessage([]byte(text), JSON); !strings.Contains(errorText(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAMessageFullOfFaultsStillHasEachDocumentValidated(t *testing.T) {
	bad := Document{Tasks: make([]Task, 60)}
	message := append(slices.Repeat([]Document{bad}, 20), Document{Tasks: []Task{{Command: []string{"true"}}}})
	read, err := ReadMessage(codec.MustMarshal(message), MessagePack)
	if err != nil || read[20].Err != nil {
		t.Fatalf("the sound document: %v", err)
	}
	first, _ := errors.AsType[Faults](read[0].Err)
	if want := "tasks[0].command: a task needs a command, such as [echo, hello]\nand more"; len(first) != maxFaults+1 || errorText(read[19].Err) != want {
		t.Errorf("the first has %d faults, and the last: %v", len(first), read[19].Err)
	}
}

func TestWhatIsLeftUnreadIsNotCalledMissing(t *testing.T) {
	_, err := ReadDocument("", []byte("tasks: [{"+strings.Repeat("colour: 1, ", 60)+"command: [a]}]"), ForSubmit)
	if text := errorText(err); !strings.HasSuffix(text, "\nand more") || strings.Contains(text, "needs a command") {
		t.Error(err)
	}
}
