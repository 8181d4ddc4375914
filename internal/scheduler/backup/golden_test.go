package backup_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/pkg/bus"
)

// Each directory of testdata/golden was written by one release, and is never changed.
// See TestWriteGolden for adding one.
const goldenDir = "testdata/golden"

func readGolden(t testing.TB, path string) []byte {
	data, err := os.ReadFile(filepath.Join(goldenDir, path))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// A ledger's file has each record after its length in 32 bits.
func frame(data []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
}

func frames(data []byte) (all [][]byte) {
	for len(data) >= 4 {
		size := min(int64(binary.BigEndian.Uint32(data)), int64(len(data)-4))
		all, data = append(all, data[4:4+size]), data[4+size:]
	}
	return all
}

// replay applies the records after head, and returns a line for each event.
func replay(state *core.State, head ledger.Head, records [][]byte) (string, error) {
	var events strings.Builder
	reader := ledger.Reader{Head: head}
	for i := int(head.Seq); i < len(records); i++ {
		commit, err := reader.Read(uint64(i+1), records[i])
		if err == nil && commit != nil {
			err = state.Replay(commit)
			for _, e := range commit.Events() {
				fmt.Fprintf(&events, "%d %s task=%s service=%s host=%s attempt=%d role=%s\n", e.Seq, e.Kind, e.Task, e.Service, e.Host, e.Attempt, e.Role)
			}
		}
		if err != nil {
			return "", err
		}
	}
	return events.String(), nil
}

// describe keeps to what no later release may see differently.
func describe(s *core.State) string {
	var b strings.Builder
	fmt.Fprintf(&b, "commit %d, next event %d, cursor %d %d, %d queues\n", s.CommitNumber(), s.NextEvent(), s.Cursor().Submissions, s.Cursor().Control, len(s.Settings().Queues))
	for h := range s.Hosts("") {
		fmt.Fprintf(&b, "host %s %s tasks=%d\n", h.ID, h.State, h.Tasks)
	}
	for _, t := range s.Tasks(0, protocol.TaskFilter{}) {
		if t.Unreachable {
			t.Reason = "" // It is worked out from the wait, and not stored.
		}
		fmt.Fprintf(&b, "task %s %s host=%s attempt=%d reason=%q\n", t.ID, t.State, t.Host, t.Attempt, t.Reason)
	}
	for v := range s.Services("") {
		for partition, replicas := range s.Replicas(v.Name, 0) {
			for _, r := range replicas {
				fmt.Fprintf(&b, "replica %s/%d %s %s epoch=%d\n", v.Name, partition, r.Host, r.Role, r.Epoch)
			}
		}
	}
	return b.String()
}

func TestGoldenFilesOpen(t *testing.T) {
	t.Parallel()
	dirs, err := os.ReadDir(goldenDir)
	if err != nil || len(dirs) == 0 {
		t.Fatal("no golden files:", err)
	}
	for _, dir := range dirs {
		t.Run(dir.Name(), func(t *testing.T) {
			p := newPool(t)
			read := func(file string) []byte { return readGolden(t, filepath.Join(dir.Name(), file)) }
			same := func(what, file, got string) {
				if diff := cmp.Diff(string(read(file)), got); diff != "" {
					t.Errorf("%s (-want +got):\n%s", what, diff)
				}
			}
			records, state := frames(read("ledger")), core.New(core.Config{})
			events, err := replay(state, ledger.Head{}, records)
			p.check(err)
			same("the ledger's events", "events.txt", events)
			same("the ledger's state", "state.txt", describe(state))

			label, state, err := ledger.DecodeSnapshot(core.Config{}, read("snapshot"))
			p.check(err)
			_, err = replay(state, label.Head, records)
			p.check(err)
			same("the snapshot and the records after it", "state.txt", describe(state))

			p.check(p.restore(read("pool.backup")))
			loaded, err := backup.Load(p.ctx, p.store(), core.Config{}, func(err error) { t.Error(err) })
			p.check(err)
			_, err = replay(loaded.State, loaded.Head, p.records())
			p.check(err)
			same("the restored backup", "state.txt", describe(loaded.State))
		})
	}
}

// records has nil for those that are trimmed.
func (p *pool) records() [][]byte {
	all, store := make([][]byte, p.state(bus.Ledger).LastSeq), p.store()
	for i := range all {
		var err error
		all[i], err = store.LedgerRecord(p.ctx, uint64(i+1))
		p.check(err)
	}
	return all
}

func gzipped(line string, plain []byte) []byte {
	out := bytes.NewBufferString(line + "\n")
	packer, _ := gzip.NewWriterLevel(out, gzip.NoCompression)
	_, _ = packer.Write(plain)
	_ = packer.Close()
	return out.Bytes()
}

// gunzipped splits a snapshot or a backup into its first line and the rest.
func gunzipped(t testing.TB, data []byte) (line string, plain []byte) {
	line, packed, _ := strings.Cut(string(data), "\n")
	unpacker, err := gzip.NewReader(strings.NewReader(packed))
	if err == nil {
		plain, err = io.ReadAll(unpacker)
	}
	if err != nil {
		t.Fatal(err)
	}
	return line, plain
}

func TestANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	future := codec.MustMarshal(map[string]any{"v": 99, "id": 7})
	tests := map[string]func(*testing.T){}
	for want, plant := range map[string]func(*pool){
		"ledger format version 99": func(p *pool) {
			p.check(p.store().AppendLedger(p.ctx, future, p.state(bus.Ledger).LastSeq))
		},
		"snapshot format version 99": func(p *pool) {
			_, err := p.store().PutSnapshot(p.ctx, 1<<40, `{"billet_snapshot": 99, "head": "elsewhere"}`, []byte("?"))
			p.check(err)
		},
		"it has format version 99": func(p *pool) {
			p.rewrite(p.snapshots()[0], func(data []byte) []byte {
				line, _ := gunzipped(p, data)
				return gzipped(line, frame(future))
			})
		},
	} {
		tests[want] = func(t *testing.T) {
			p := newPool(t)
			p.check(p.restore(readGolden(t, "1/pool.backup")))
			plant(p)
			before := p.picture()
			p.checkError(scheduler.Run(p.ctx, p.config(eager)), want, "a newer Billet")
			_, err := backup.Backup(p.ctx, p.nc, name, p.file())
			p.checkError(err, want)
			if after := p.picture(); after != before {
				t.Errorf("the store went from\n%s\nto\n%s", before, after)
			}
		}
	}
	sideBySide(t, tests)
}
