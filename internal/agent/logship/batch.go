package logship

import (
	"errors"

	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/logbatch"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

const (
	// PageSize is the most output that Config.Read should return at once.
	PageSize = 128 << 10
	// keptPart is how much is sent of the beginning, and of the end, of output that is too large.
	keptPart = protocol.MaxStoredOutput / 2
	// keptAside is how much a stream may have between those parts and still be sent whole,
	// so that a flood on stdout does not hide the few lines on stderr that explain it.
	keptAside = 1 << 20
)

// batch is the content of one request.
type batch struct {
	pages []protocol.LogPage
	// finished counts the attempts whose last page it has, or that have no output to send.
	finished int
	full     bool
}

// progress is how far an attempt's output has been read. The zero value is its beginning.
type progress struct {
	next output.Offsets
	// read counts bytes of data. Once skipped, the middle of a large output lies behind.
	read    int64
	skipped bool
}

// readBatch reads as much as fits in a request, beginning at the first attempt's progress.
func (s *Shipper) readBatch(waiting []attempt) *batch {
	b := new(batch)
	room := min(logbatch.MaxSize, transport.PartSize(s.Conn))
	for b.finished < len(waiting) {
		a := waiting[b.finished]
		out, after, err := s.readPage(a, s.progress)
		if err != nil && !errors.Is(err, output.ErrUnknownAttempt) {
			s.Log.Warn().Err(err).Str("key", a.Key).Msg("cannot send a task's output to the pool")
		}
		if err == nil {
			page := protocol.LogPage{Key: a.Key, Task: a.Task, Number: a.Number, Output: out}
			room -= logbatch.Size(page)
			if room < 0 && len(b.pages) > 0 {
				b.full = true
				break
			}
			b.pages = append(b.pages, page)
			s.progress = after
		}
		if err != nil || out.Done {
			b.finished++
			s.progress = progress{}
		}
	}
	return b
}

// readPage returns the next page that the pool is to store, and the progress after it.
func (s *Shipper) readPage(a attempt, p progress) (protocol.Output, progress, error) {
	if a.Silent {
		return protocol.Output{Done: true}, p, nil
	}
	from := p.next
	if p.read >= keptPart && !p.skipped {
		p.skipped = true
		tail := s.Tail(a.Key, keptPart)
		if tail.Stdout-from.Stdout > keptAside {
			from.Stdout = tail.Stdout
		}
		if tail.Stderr-from.Stderr > keptAside {
			from.Stderr = tail.Stderr
		}
	}
	out, err := s.Read(a.Key, from)
	next := output.Offsets{Stdout: out.Stdout.Next, Stderr: out.Stderr.Next}
	if err == nil && next == from && !out.Done {
		err = errors.New("it has no end")
	}
	out.Stdout.Dropped += from.Stdout - p.next.Stdout
	out.Stderr.Dropped += from.Stderr - p.next.Stderr
	p.next = next
	p.read += int64(len(out.Stdout.Data) + len(out.Stderr.Data))
	return out, p, err
}
