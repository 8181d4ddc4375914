package ledger

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
)

// snapshotVersion is the format of a snapshot's label and compression. The state
// inside has a version of its own.
const snapshotVersion = 1

// Label says where in the ledger a snapshot was taken, which is always between commits.
type Label struct {
	Version   int             `json:"billet_snapshot"`
	Head      Head            `json:"head"`
	Cursor    protocol.Cursor `json:"cursor"`
	NextEvent uint64          `json:"next_event"`
	Time      time.Time       `json:"time"`
}

// NewLabel describes a state that has applied the ledger up to head.
func NewLabel(head Head, state *core.State, now time.Time) Label {
	return Label{Version: snapshotVersion, Head: head, Cursor: state.Cursor(), NextEvent: state.NextEvent(), Time: now.UTC()}
}

// String is one line of JSON, which ParseLabel reads.
func (l Label) String() string {
	text, _ := json.Marshal(l) // Only a year above 9999 could fail, and ParseLabel refuses the result.
	return string(text)
}

// ParseLabel reads a label. For a newer format the error wraps ErrNewer.
func ParseLabel(text []byte) (Label, error) {
	var format struct {
		Version int `json:"billet_snapshot"`
	}
	if err := json.Unmarshal(text, &format); err != nil || format.Version < 1 {
		return Label{}, errors.New("it has no snapshot's label")
	}
	if format.Version > snapshotVersion {
		return Label{}, Newer("snapshot", format.Version, snapshotVersion)
	}
	var label Label
	return label, json.Unmarshal(text, &label)
}

// EncodeSnapshot returns the label's line and then the state in gzip, and the size of
// the state before compression.
func EncodeSnapshot(label Label, state *snapshot.Snapshot) (data []byte, plain int64, err error) {
	out := bytes.NewBufferString(label.String() + "\n")
	packer, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // The level is valid.
	counted := &counter{Writer: packer}
	buffered := bufio.NewWriterSize(counted, 64<<10)
	err = errors.Join(state.Encode(buffered), buffered.Flush(), packer.Close())
	return out.Bytes(), counted.n, err
}

// DecodeSnapshot is the reverse of EncodeSnapshot. For a newer format the error wraps ErrNewer.
func DecodeSnapshot(cfg core.Config, data []byte) (Label, *core.State, error) {
	label, unpacker, err := unpack(data)
	if err != nil {
		return label, nil, err
	}
	state, err := core.Restore(cfg, unpacker)
	if err != nil {
		return label, nil, err
	}
	return label, state, label.describes(state.Cursor(), state.NextEvent())
}

// CheckSnapshot is DecodeSnapshot without the memory that the state would take.
func CheckSnapshot(data []byte) (Label, error) {
	label, unpacker, err := unpack(data)
	if err != nil {
		return label, err
	}
	cursor, nextEvent, err := snapshot.Check(unpacker)
	if err != nil {
		return label, err
	}
	return label, label.describes(cursor, nextEvent)
}

func (l Label) describes(cursor protocol.Cursor, nextEvent uint64) error {
	if cursor != l.Cursor || nextEvent != l.NextEvent {
		return errors.New("its label describes another state")
	}
	return nil
}

func unpack(data []byte) (Label, io.Reader, error) {
	line, packed, _ := bytes.Cut(data, []byte("\n"))
	label, err := ParseLabel(line)
	if err != nil {
		return label, nil, err
	}
	// The checksum comes last, and must pass before a version in the state is believed.
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		_, err = io.Copy(io.Discard, unpacker)
	}
	if err == nil {
		err = unpacker.Reset(bytes.NewReader(packed))
	}
	if err != nil {
		return label, nil, fmt.Errorf("decompress it: %w", err)
	}
	return label, unpacker, nil
}

type counter struct {
	io.Writer
	n int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.n += int64(len(p))
	return c.Writer.Write(p)
}
