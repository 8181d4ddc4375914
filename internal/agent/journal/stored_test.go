package journal

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// format1 is what testdata/format-1 holds. The file is never rewritten: a new format gets a new one.
func format1() reconcile.State {
	token := protocol.FencingToken{Incarnation: 1_800_000_000_000, Ledger: 42, Writer: 1_800_000_000_000_000_001}
	return reconcile.State{
		Token: token, Number: 7,
		Entries: map[string]reconcile.Entry{
			"w-10": {Stopping: true, Orphan: true, InventoryEntry: protocol.InventoryEntry{
				Report: protocol.Report{Key: "w-10", Started: true}, Task: "train", Number: 2, Fingerprint: 99, Token: token, Owner: "ann", Context: "nightly",
				Exclusivity: api.ContextExclusive, Resources: api.Resources{api.CPU: 500, api.GPU: 2000}, GPUs: []int{0, 3},
			}},
			"w-11": {InventoryEntry: protocol.InventoryEntry{Report: protocol.Report{Key: "w-11", Outcome: protocol.Exited, ExitCode: new(3), Reason: "déjà vu"}, Task: "lint", Number: 1}},
		},
		Replicas: map[string]replica.Record{
			"w-5": {Key: "w-5", Service: "db", Partition: 3, Resources: api.Resources{api.Memory: 1 << 30}, GPUs: []int{1}, Restarts: 2, Failure: "exited"},
			"w-6": {Key: "w-6", Service: "db", Declined: "no room"},
		},
		Past: []protocol.InventoryEntry{{Report: protocol.Report{Key: "w-2", Started: true, Outcome: protocol.Exited, ExitCode: new(0)}, Task: "build", Number: 1, Fingerprint: 5, Token: token}},
	}
}

func TestFormat1Opens(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	// The second time it has been rewritten in the present format.
	for range 2 {
		if diff := cmp.Diff(Contents{Instance: "golden", Owner: owner, State: format1()}, write(t, dir, owner)); diff != "" {
			t.Error(diff)
		}
	}
}

// FuzzParse also frames its input, since it would seldom get past a checksum.
func FuzzParse(f *testing.F) {
	golden, err := os.ReadFile(filepath.Join("testdata", "format-1", fileName))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(golden)
	f.Add(frame(record{Instance: "i", Change: put(1, "a")})[frameHeader:])
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, journal := range [][]byte{data, append(header(), framed(data)...)} {
			if c, _, err := parse(journal); err == nil && c.Instance == "" {
				t.Fatal("a journal without an instance was accepted")
			}
		}
	})
}
