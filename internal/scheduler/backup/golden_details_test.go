package backup_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
)

// details is describe with all that a user can see of tasks, arrays and contexts. A context's
// state is left out, since it may rest on tasks that are forgotten.
func details(s *core.State) string {
	when := func(t *time.Time) string {
		if t == nil {
			return "-"
		}
		return t.UTC().Format("15:04:05.000")
	}
	code := func(exit *int) string {
		if exit == nil {
			return "-"
		}
		return strconv.Itoa(*exit)
	}
	var b strings.Builder
	b.WriteString(describe(s))
	arrays, contexts := map[string]bool{}, map[string]bool{}
	for _, t := range s.Tasks(0, protocol.TaskFilter{}) {
		fmt.Fprintf(&b, "%s: owner=%s context=%s queue=%s array=%s gang=%s command=%q gpus=%v reserved=%s exit=%s times=%s,%s,%s\n",
			t.ID, t.Owner, t.Context, t.Queue, t.Array, t.Gang, t.Command, t.GPUs, t.Reserved, code(t.ExitCode),
			when(&t.Submitted), when(t.Started), when(t.Ended))
		for _, a := range t.Retried {
			fmt.Fprintf(&b, "  attempt %d on %s: exit=%s times=%s,%s reason=%q\n", a.Number, a.Host, code(a.ExitCode), when(a.Started), when(&a.Ended), a.Reason)
		}
		if t.Array != "" {
			arrays[t.Array] = true
		}
		contexts[t.Context] = true
	}
	for _, id := range slices.Sorted(maps.Keys(arrays)) {
		a, _ := s.Task(id)
		fmt.Fprintf(&b, "array %s %s %v exit=%s ended=%s reason=%q\n", id, a.State, a.Counts, code(a.ExitCode), when(a.Ended), a.Reason)
	}
	for _, name := range slices.Sorted(maps.Keys(contexts)) {
		fmt.Fprintf(&b, "context %s open=%t\n", name, s.ContextOpen(name, ""))
	}
	return b.String()
}

// The second directory says in detail what its snapshot holds, and what the records after it make of that.
func TestGoldenArraysGangsAndContextsOpenWhole(t *testing.T) {
	t.Parallel()
	read := func(file string) []byte { return readGolden(t, filepath.Join("2", file)) }
	records := frames(read("ledger"))
	label, loaded, err := ledger.DecodeSnapshot(core.Config{}, read("snapshot"))
	if err != nil {
		t.Fatal(err)
	}
	replayed := core.New(core.Config{})
	if _, err := replay(replayed, ledger.Head{}, records[:label.Head.Seq]); err != nil {
		t.Fatal(err)
	}
	// This release's snapshot of what an earlier one stored must hold as much.
	data, _, err := ledger.EncodeSnapshot(label, loaded.Snapshot())
	if err != nil {
		t.Fatal(err)
	}
	_, rewritten, err := ledger.DecodeSnapshot(core.Config{}, data)
	if err != nil {
		t.Fatal(err)
	}
	for how, state := range map[string]*core.State{"loaded": loaded, "replayed": replayed, "stored again": rewritten} {
		if diff := cmp.Diff(string(read("details-at-snapshot.txt")), details(state)); diff != "" {
			t.Errorf("%s, at the snapshot (-want +got):\n%s", how, diff)
		}
		if _, err := replay(state, label.Head, records); err != nil {
			t.Fatalf("%s: %v", how, err)
		}
		if diff := cmp.Diff(string(read("details-at-end.txt")), details(state)); diff != "" {
			t.Errorf("%s, at the end (-want +got):\n%s", how, diff)
		}
	}
}
