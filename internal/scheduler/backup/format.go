package backup

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// A backup is the line "billet-backup VERSION" and then one gzip stream of entries, each a
// 32-bit length and MessagePack. gzip's checksum and length find damage and cuts.
const (
	magic         = "billet-backup "
	backupVersion = 2
)

// ErrDamaged marks a file that is not a whole backup.
var ErrDamaged = errors.New("the backup is cut short or damaged")

// entry is a stream's opening, which gives its first sequence, or else its next message.
// A snapshot is the one message of its stream.
type entry struct {
	Stream bus.Stream `json:"stream,omitempty"`
	First  uint64     `json:"first,omitempty"`
	// Subject lacks the pool's prefix. Time is in Unix nanoseconds.
	Subject string      `json:"subject,omitempty"`
	Time    int64       `json:"time,omitempty"`
	Header  nats.Header `json:"header,omitempty"`
	Data    []byte      `json:"data,omitempty"`
}

// sectionsOf returns a version's streams, in order. Each is opened, even if it is empty.
func sectionsOf(version int) []bus.Stream {
	if version == 1 {
		return []bus.Stream{bus.Snapshots, bus.Ledger, bus.Submissions, bus.Control, bus.Events}
	}
	return []bus.Stream{streams.Files, bus.Snapshots, bus.Ledger, bus.Submissions, bus.Control, streams.Files, bus.Events, streams.Logs}
}

// encoder keeps its first error for close.
type encoder struct {
	packer *gzip.Writer
	err    error
}

func newEncoder(to io.Writer) *encoder {
	e := new(encoder)
	_, e.err = fmt.Fprintf(to, "%s%d\n", magic, backupVersion)
	e.packer, _ = gzip.NewWriterLevel(to, gzip.BestSpeed) // The level is valid.
	return e
}

func (e *encoder) add(next entry) error {
	if e.err == nil {
		e.err = codec.WriteFrame(e.packer, &next)
	}
	return e.err
}

func (e *encoder) close() error {
	if e.err != nil {
		return e.err
	}
	return e.packer.Close()
}

// unpack checks the first line and returns what follows it, and its version.
func unpack(from io.Reader) (plain io.Reader, version int, err error) {
	buffered := bufio.NewReader(from)
	line, err := buffered.ReadSlice('\n')
	text, ours := strings.CutPrefix(strings.TrimSuffix(string(line), "\n"), magic)
	version, _ = strconv.Atoi(text)
	switch {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull):
		return nil, 0, err
	case !ours || version < 1:
		return nil, 0, errors.New("it is not a Billet backup")
	case version > backupVersion:
		return nil, 0, ledger.Newer("backup", version, backupVersion)
	}
	unpacker, err := gzip.NewReader(buffered)
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return unpacker, version, nil
}

// item is an entry in its place. Seq is a message's, or the first of a stream that opens.
type item struct {
	entry
	stream bus.Stream
	seq    uint64
	opens  bool
}

// decode yields a backup's entries, and then an error unless it was whole.
func decode(from io.Reader) iter.Seq2[item, error] {
	return func(yield func(item, error) bool) {
		plain, version, err := unpack(from)
		if err != nil {
			yield(item{}, err)
			return
		}
		plain = bufio.NewReader(plain)
		sections := sectionsOf(version)
		for opened, next := 0, uint64(0); ; {
			var it item
			err := codec.ReadFrame(plain, new(bytes.Buffer), &it.entry)
			it.opens = it.Stream != ""
			switch {
			case errors.Is(err, io.EOF) && opened == len(sections):
				return
			case err != nil:
			case it.opens && opened < len(sections) && it.Stream == sections[opened] && it.First > 0 && it.First < 1<<62:
				opened++
				next = it.First
			case it.opens || opened == 0:
				err = errors.New("its streams are out of order")
			}
			if err != nil {
				yield(item{}, fmt.Errorf("%w: %w", ErrDamaged, err))
				return
			}
			it.stream = sections[opened-1]
			it.seq = next
			if !it.opens {
				next++
			}
			if !yield(it, nil) {
				return
			}
		}
	}
}
