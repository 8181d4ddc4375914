package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

var owner = Owner{Pool: "default", Host: "h", Boot: "first"}

func put(number uint64, key string) reconcile.Change {
	return reconcile.Change{Token: protocol.FencingToken{Incarnation: 1, Ledger: number}, Number: number, Put: []reconcile.Entry{{Stopping: true, InventoryEntry: protocol.InventoryEntry{
		Report: protocol.Report{Key: key, Started: true, Outcome: protocol.Exited, ExitCode: new(0)},
		Task:   "t", Resources: api.Resources{api.CPU: 500}, GPUs: []int{1},
	}}}}
}

// write appends changes to dir's journal, and returns what it held before.
func write(t *testing.T, dir string, owner Owner, changes ...reconcile.Change) Contents {
	t.Helper()
	j, contents, err := Open(dir, owner)
	if err != nil {
		t.Fatal(err)
	}
	defer j.Close()
	for _, change := range changes {
		if err := j.Append(change); err != nil {
			t.Fatal(err)
		}
	}
	return contents
}

func bytesOf(dir string) []byte {
	data, _ := os.ReadFile(filepath.Join(dir, fileName))
	return data
}

func TestReopening(t *testing.T) {
	dir := t.TempDir()
	last := put(3, "c")
	last.Drop = []string{"a"}
	want := write(t, dir, owner, put(1, "a"), put(2, "b"), last)
	want.State.Apply(put(2, "b"))
	want.State.Apply(put(3, "c"))

	rebooted := Owner{Pool: "default", Host: "h", Boot: "second"}
	// Opening alone must not pass the old entries off as the new boot's.
	write(t, dir, rebooted)
	if diff := cmp.Diff(want, write(t, dir, rebooted, put(4, "d"))); diff != "" {
		t.Error(diff)
	}
	if got := write(t, dir, rebooted).Owner; got != rebooted {
		t.Errorf("owner = %+v", got)
	}
}

func TestTornTailLosesOnlyTheLastChange(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, owner, put(1, "a"))
	whole, next := bytesOf(dir), frame(record{Change: put(2, "b")})
	for cut := range len(next) {
		for _, tail := range [][]byte{next[:cut], append(next[:cut:cut], bytes.Repeat([]byte{0}, len(next)-cut)...)} {
			if c, _, err := parse(append(bytes.Clone(whole), tail...)); err != nil || c.State.Number != 1 || len(c.State.Entries) != 1 {
				t.Fatalf("cut at %d: %+v, %v", cut, c, err)
			}
		}
	}
	if err := os.WriteFile(filepath.Join(dir, fileName), append(whole, next[:20]...), 0o600); err != nil {
		t.Fatal(err)
	}
	write(t, dir, owner, put(3, "c"))
	if got := write(t, dir, owner).State; got.Number != 3 || len(got.Entries) != 2 {
		t.Errorf("after appending to a torn journal: %+v", got)
	}
}

func TestRefusalsLeaveTheFileAlone(t *testing.T) {
	same := func(data []byte) []byte { return data }
	for want, c := range map[string]struct {
		spoil func([]byte) []byte
		owner Owner
	}{
		"format 2":       {func(data []byte) []byte { return bytes.Replace(data, []byte("format 1"), []byte("format 2"), 1) }, owner},
		"damaged":        {func(data []byte) []byte { return bytes.Replace(data, []byte("first-key"), []byte("FIRST-key"), 1) }, owner},
		"is damaged":     {func([]byte) []byte { return nil }, owner},
		`pool "default"`: {same, Owner{Pool: "other", Host: "h"}},
		`host "h"`:       {same, Owner{Pool: "default", Host: "other"}},
	} {
		dir := t.TempDir()
		write(t, dir, owner, put(1, "first-key"), put(2, "b"))
		data := c.spoil(bytesOf(dir))
		if err := os.WriteFile(filepath.Join(dir, fileName), data, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, _, err := Open(dir, c.owner); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v should mention %s", err, want)
		}
		if !bytes.Equal(bytesOf(dir), data) {
			t.Errorf("%s: the file was changed", want)
		}
	}
}

func TestSizeFollowsTheState(t *testing.T) {
	dir := t.TempDir()
	var changes []reconcile.Change
	for i := range uint64(50) {
		change := put(i+1, "a")
		change.Put[0].Reason = strings.Repeat("x", slack/10)
		changes = append(changes, change)
	}
	write(t, dir, owner, changes...)
	if size := len(bytesOf(dir)); size > 2*slack {
		t.Errorf("the journal has %d bytes", size)
	}
	if got := write(t, dir, owner).State.Number; got != 50 {
		t.Errorf("number = %d", got)
	}
}

// BenchmarkAppend stores the start of one attempt and the end of another, with its sync.
func BenchmarkAppend(b *testing.B) {
	j, _, err := Open(b.TempDir(), owner)
	if err != nil {
		b.Fatal(err)
	}
	defer j.Close()
	b.ReportAllocs()
	for n := uint64(1); b.Loop(); n++ {
		change := put(n, strconv.FormatUint(n, 10))
		change.Drop, change.Past = []string{strconv.FormatUint(n-1, 10)}, []protocol.InventoryEntry{change.Put[0].InventoryEntry}
		if err := j.Append(change); err != nil {
			b.Fatal(err)
		}
	}
}
