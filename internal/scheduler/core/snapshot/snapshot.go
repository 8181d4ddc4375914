// Package snapshot owns the stored format of a pool's state: frames of a 32-bit length and
// MessagePack, first a Pool and then its Parts. The fields' names are a stored format.
package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// Version is the format that this release writes.
const Version = 2

// ErrNewer marks a snapshot in a format that this release does not know.
var ErrNewer = errors.New("a newer Billet wrote it")

// PartLength is the most hosts, tasks or replicas that one Part holds.
const PartLength = 1024

// Snapshot is the stored state after one commit. It shares nothing that changes.
type Snapshot struct {
	Pool  Pool
	Parts []Part
}

// Encode writes what a Reader reads.
func (s *Snapshot) Encode(w io.Writer) error {
	err := codec.WriteFrame(w, &s.Pool)
	for i := 0; i < len(s.Parts) && err == nil; i++ {
		err = codec.WriteFrame(w, &s.Parts[i])
	}
	return err
}

// Reader decodes a snapshot a part at a time.
type Reader struct {
	Pool  Pool
	from  io.Reader
	frame bytes.Buffer
}

// NewReader reads the first frame. For a newer format the error wraps ErrNewer.
func NewReader(from io.Reader) (*Reader, error) {
	r := &Reader{from: from}
	// The version is read alone, since a newer format may give other fields other types.
	var format struct {
		Version int `json:"v"`
	}
	if err := codec.ReadFrame(from, &r.frame, &format); err != nil {
		return nil, err
	}
	if format.Version > Version {
		return nil, fmt.Errorf("it has format version %d, and this Billet reads version %d: %w", format.Version, Version, ErrNewer)
	}
	return r, codec.Unmarshal(r.frame.Bytes(), &r.Pool)
}

// EachPart calls take with every part in turn, up to the first error.
func (r *Reader) EachPart(take func(*Part) error) error {
	for range r.Pool.Parts {
		var part Part
		if err := codec.ReadFrame(r.from, &r.frame, &part); err != nil {
			return err
		}
		if err := take(&part); err != nil {
			return err
		}
	}
	return nil
}

// Instant is a time in nanoseconds since 1970, and zero for none.
type Instant int64

// At returns the instant of a time.
func At(t time.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return Instant(t.UnixNano())
}

// Time undoes At.
func (i Instant) Time() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(i))
}

// RemainderBit tells a reference to an array's remainder from one to its first member, which has the same serial.
const RemainderBit = 1 << 63
