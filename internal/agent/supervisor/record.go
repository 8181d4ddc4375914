package supervisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// record is what a supervisor leaves for its successor about one attempt. Its
// file is a JSON line for each change, and the last whole line counts.
type record struct {
	Status
	// Boot is the machine's boot id. A handle from another boot means nothing.
	Boot string `json:"boot,omitempty"`
	driver.Handle
	// Revision is that of the supervisor that started it.
	Revision int `json:"revision,omitempty"`
	// Supervisor is that one's lockID.
	Supervisor string `json:"supervisor,omitempty"`
	// Printed is how much an ended attempt printed, whether or not that could be stored.
	Printed output.Offsets `json:"printed,omitzero"`
	// Consumed is how much an ended attempt read of the standard input that Caller gave it.
	Caller   string `json:"caller,omitempty"`
	Consumed int64  `json:"consumed,omitempty"`
}

// appendTo does not sync: the page cache outlives any process, and a crash of
// the machine turns an unrecorded result into a lost attempt, which is safe.
func (r record) appendTo(path string) error {
	f, err := openRecord(path)
	if err != nil {
		return err
	}
	return errors.Join(r.write(f), f.Close())
}

func openRecord(path string) (*os.File, error) {
	// O_NONBLOCK means nothing to a file, and spares Go four calls to set and clear it.
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
}

func (r record) write(f *os.File) error {
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	// The leading newline keeps a torn line from spoiling this one.
	_, err = f.Write(append([]byte{'\n'}, line...))
	return err
}

// createRecord begins the record of an attempt that has a directory, and leaves it open.
// It creates the file in that directory and then moves it, which is faster: launches do not contend
// for the lock of one directory, and the inodes are spread over the disk as the directories are.
func createRecord(dir workdir.Layout, r record) (*os.File, error) {
	f, err := openRecord(dir.Result(r.Key))
	if err != nil {
		return nil, err
	}
	err = r.write(f)
	if err == nil {
		err = syscall.Rename(f.Name(), dir.Record(r.Key))
	}
	if err == nil {
		return f, nil
	}
	// The two directories may be on different file systems.
	_ = f.Close()
	_ = os.Remove(f.Name())
	return nil, r.appendTo(dir.Record(r.Key))
}

// readRecord treats a missing or damaged file as an attempt of which nothing is known.
func readRecord(path, key string) record {
	data, _ := os.ReadFile(path)
	return parseRecord(data, key)
}

// lastRecord reads an attempt's record, whether or not it has been forgotten.
func lastRecord(dir workdir.Layout, key string) record {
	// In this order, since the record moves.
	if r := readRecord(dir.Record(key), key); r.Over() {
		return r
	}
	return readRecord(dir.Result(key), key)
}

func parseRecord(data []byte, key string) record {
	last := record{Status: Status{Key: key}}
	for line := range bytes.Lines(data) {
		var r record
		if json.Unmarshal(line, &r) == nil && r.Key == key {
			last = r
		}
	}
	return last
}

func (r record) lost(reason string) record {
	r.Outcome = Lost
	r.Ended = time.Now()
	r.ExitCode = nil
	r.Reason = reason
	return r
}

// cut says why an ended attempt's output may lack an unknown amount, or returns "".
func (r record) cut(stored int64) string {
	switch {
	case r.Outcome == Lost:
		return r.Reason
	case !r.Over() && stored > 0:
		return "the host has no record of how the attempt ended"
	case r.Printed == output.Offsets{}:
		// Only the first release's supervisor does not count what it failed to store.
		return r.OutputError
	}
	return ""
}
