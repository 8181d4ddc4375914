// Package ledger is the commit protocol, as pure state machines: how a commit
// becomes fenced records, what to do when a write's outcome is unknown, how a
// reader checks the chain, and how a snapshot is tied to it.
package ledger

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/billet-sched/billet/internal/platform/mutation"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
)

// Version is the format of records and of the commits in them.
const Version = 2

// ErrUnreadable marks a ledger that reading again will not mend.
var ErrUnreadable = errors.New("the ledger cannot be read")

// ErrNewer marks a record, a snapshot or a backup in a format that this release does not know.
var ErrNewer = snapshot.ErrNewer

// Newer is the refusal of a format by name.
func Newer(format string, found, known int) error {
	return fmt.Errorf("it has %s format version %d, and this Billet reads version %d: %w", format, found, known, ErrNewer)
}

// record is one message of the ledger. Most hold a whole commit. A larger commit
// spans several and takes effect with its last, so every record leaves a valid
// state, and a writer that dies in between has changed nothing.
type record struct {
	Version int    `json:"v"`
	ID      string `json:"id"`
	Parent  string `json:"parent"`
	// Part counts from 0, and More is set on all but the last.
	Part int    `json:"part,omitempty"`
	More bool   `json:"more,omitempty"`
	Body []byte `json:"body"`
	// Decided is set on a commit's last record.
	Decided Times `json:"decided"`
}

// Times says when the messages at a commit's two inbox cursors were stored, in nanoseconds
// of the server's clock. They tell those messages from others that get the same sequences
// after a loss. Zero is unknown.
type Times struct {
	Submissions int64 `json:"submissions,omitempty"`
	Control     int64 `json:"control,omitempty"`
}

// Head is the last record that a worker knows of.
type Head struct {
	Seq uint64 `json:"seq"`
	ID  string `json:"id"`
	// Decided is that of the last whole commit. A writer sets it for the next.
	Decided Times `json:"decided"`
}

// Is reports whether data is the head's record.
func (h Head) Is(data []byte) bool {
	var rec record
	return codec.Unmarshal(data, &rec) == nil && rec.ID == h.ID
}

// Reader turns records into commits. The zero value is at the ledger's start, and one
// with a snapshot's Head goes on from there.
type Reader struct {
	Head Head
	// Seeking lets it begin anywhere: it passes over records until one begins a commit.
	Seeking bool
	body    []byte
	parts   int
}

// Read takes the next record. It returns nil until a commit is whole.
func (r *Reader) Read(seq uint64, data []byte) (*change.Commit, error) {
	if r.Seeking {
		r.Head.Seq = seq - 1
	}
	commit, err := r.read(seq, data)
	if err != nil {
		return nil, fmt.Errorf("%w: record %d: %w", ErrUnreadable, r.Head.Seq+1, err)
	}
	r.Head.Seq = seq
	return commit, nil
}

func (r *Reader) read(seq uint64, data []byte) (*change.Commit, error) {
	if seq != r.Head.Seq+1 {
		return nil, fmt.Errorf("it is missing, and the next is %d; restore the store from a backup", seq)
	}
	version, err := versionOf(data)
	if err != nil {
		return nil, err
	}
	if version > Version {
		return nil, Newer("ledger", version, Version)
	}
	if version < 1 {
		return nil, errors.New("it has no format version")
	}
	var rec record
	if err := codec.Unmarshal(data, &rec); err != nil {
		return nil, err
	}
	if r.Seeking {
		r.Head.ID = rec.Parent
		if rec.Part != 0 {
			return nil, nil
		}
		r.Seeking = false
	}
	if rec.Part == 0 {
		r.dropParts()
	}
	if rec.Parent != r.Head.ID || rec.Part != r.parts {
		return nil, fmt.Errorf("it follows %q as part %d, but the record before it is %q", rec.Parent, rec.Part, r.Head.ID)
	}
	r.Head.ID = rec.ID
	r.body = append(r.body, rec.Body...)
	r.parts++
	if rec.More {
		return nil, nil
	}
	r.Head.Decided = rec.Decided
	commit := new(change.Commit)
	err = codec.Unmarshal(r.body, commit)
	r.dropParts()
	return commit, err
}

func (r *Reader) dropParts() {
	r.body = nil
	r.parts = 0
}

// ErrDeposed means that the ledger holds another writer's record, or none, where
// this one's should be. The writer must discard what it has decided.
var ErrDeposed = errors.New("another worker has written to the ledger, or the ledger has gone back")

// Write stores one commit, with one record in flight.
//
// Until Done, publish Record, fenced on Head.Seq. On an acknowledgement call
// Stored. On a refusal, read the sequence after Head.Seq through the stream's
// leader and call Found. On anything else the outcome is unknown: publish again.
type Write struct {
	Head    Head
	ids     []string
	records [][]byte
}

// NewWrite splits a commit into records of about partSize bytes at most. writer
// must be unique to one worker's time as the writer.
func NewWrite(head Head, writer string, commit *change.Commit, partSize int) *Write {
	w := &Write{Head: head}
	parent, body := head.ID, codec.MustMarshal(commit)
	for part := 0; len(body) > 0; part++ {
		size := min(len(body), partSize)
		id := writer + "/" + strconv.FormatUint(head.Seq+uint64(part)+1, 10)
		rec := record{Version: Version, ID: id, Parent: parent, Part: part, More: size < len(body), Body: body[:size]}
		if !rec.More {
			rec.Decided = head.Decided
		}
		w.ids = append(w.ids, id)
		w.records = append(w.records, codec.MustMarshal(rec))
		parent = id
		body = body[size:]
	}
	return w
}

// Done reports whether the commit is stored.
func (w *Write) Done() bool { return len(w.records) == 0 }

// Record returns what to publish.
func (w *Write) Record() []byte { return w.records[0] }

// Stored moves on to the next record.
func (w *Write) Stored() {
	w.Head.Seq++
	w.Head.ID = w.ids[0]
	w.ids = w.ids[1:]
	w.records = w.records[1:]
}

// Found takes the record that is stored after Head.Seq, or nil if there is none.
// If it is this writer's, an earlier publish had landed after all.
func (w *Write) Found(data []byte) error {
	own := Head{ID: w.ids[0]}
	if !own.Is(data) && !mutation.On(mutation.IgnoreLedgerFence) {
		return ErrDeposed
	}
	w.Stored()
	return nil
}
