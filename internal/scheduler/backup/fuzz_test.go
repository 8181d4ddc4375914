package backup_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/billet-sched/billet/internal/scheduler/backup"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
)

// FuzzLedger puts any record in the place of one of the golden ledger's.
func FuzzLedger(f *testing.F) {
	records := frames(readGolden(f, "1/ledger"))
	for i := 0; i < len(records); i += 3 {
		f.Add(uint16(i), records[i])
	}
	f.Fuzz(func(t *testing.T, at uint16, record []byte) {
		i := int(at) % len(records)
		changed := append(append(records[:i:i], record), records[i+1:min(i+8, len(records))]...)
		state := core.New(core.Config{})
		if _, err := replay(state, ledger.Head{}, changed); err == nil {
			describe(state)
		} else if bytes.Equal(record, records[i]) {
			t.Fatal(err)
		}
	})
}

// FuzzRestore gets past the checksum. What is accepted must be a state that can be stored again.
func FuzzRestore(f *testing.F) {
	_, plain := gunzipped(f, readGolden(f, "1/snapshot"))
	f.Add(plain)
	f.Fuzz(func(t *testing.T, data []byte) {
		state, err := core.Restore(core.Config{}, bytes.NewReader(data))
		if err != nil {
			return
		}
		if err := state.Snapshot().Encode(io.Discard); err != nil {
			t.Fatal(err)
		}
	})
}

// FuzzBackup reads its input both as a file and as what is inside a file's compression.
func FuzzBackup(f *testing.F) {
	data := readGolden(f, "1/pool.backup")
	line, plain := gunzipped(f, data)
	f.Add(data)
	f.Add(plain)
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, file := range [][]byte{data, gzipped(line, data)} {
			if backup.Check(bytes.NewReader(file)) == nil && backup.Check(bytes.NewReader(file[:len(file)-1])) == nil {
				t.Fatal("a backup passes without its last byte")
			}
		}
	})
}
