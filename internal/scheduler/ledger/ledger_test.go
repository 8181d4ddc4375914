package ledger

import (
	"errors"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
)

// stream stands in for JetStream: record n is at index n-1.
type stream [][]byte

// write stores up to limit records of a commit.
func (s *stream) write(head Head, writer string, number uint64, limit int) Head {
	commit := &change.Commit{Number: number, Changes: []change.Record{{Reason: strings.Repeat("x", 200)}}}
	w := NewWrite(head, writer, commit, 100)
	for ; !w.Done() && limit > 0; limit-- {
		*s = append(*s, w.Record())
		w.Stored()
	}
	return w.Head
}

func (s stream) read(t *testing.T) (numbers []uint64) {
	t.Helper()
	var r Reader
	for i, data := range s {
		commit, err := r.Read(uint64(i+1), data)
		if err != nil {
			t.Fatal(err)
		}
		if commit != nil {
			numbers = append(numbers, commit.Number)
		}
	}
	return numbers
}

func TestALargeCommitTakesEffectWithItsLastRecord(t *testing.T) {
	var s stream
	head := s.write(Head{}, "a", 1, 99)
	if len(s) < 3 {
		t.Fatalf("the commit took %d records", len(s))
	}
	head = s.write(head, "a", 77, 2) // The writer dies half-way.
	if got := s.read(t); len(got) != 1 {
		t.Errorf("read commits %v, want only the whole one", got)
	}
	s.write(head, "b", 2, 99)
	if got := s.read(t); len(got) != 2 || got[1] != 2 {
		t.Errorf("read commits %v, want 1 and 2", got)
	}
}

func TestReadingBackTellsOwnRecordFromARivals(t *testing.T) {
	commit := &change.Commit{Number: 1}
	ours, theirs := NewWrite(Head{}, "a", commit, 1000), NewWrite(Head{}, "b", commit, 1000)
	for name, found := range map[string][]byte{"a rival's": theirs.Record(), "none": nil} {
		if err := ours.Found(found); !errors.Is(err, ErrDeposed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := ours.Found(ours.Record()); err != nil || !ours.Done() || ours.Head.Seq != 1 {
		t.Errorf("own record: %v, at %+v", err, ours.Head)
	}
}

func TestReplayStopsAtDamage(t *testing.T) {
	var s, foreign stream
	s.write(Head{}, "a", 1, 99)
	foreign.write(Head{}, "b", 1, 99)
	for want, next := range map[string]struct {
		seq  uint64
		data []byte
	}{
		"record 2: it is missing": {3, s[2]},
		`follows "b/1"`:           {2, foreign[1]},
		"format version 99":       {2, codec.MustMarshal(map[string]any{"v": 99, "id": 7})},
		"MessagePack":             {2, []byte{0xdd}},
	} {
		var r Reader
		if _, err := r.Read(1, s[0]); err != nil {
			t.Fatal(err)
		}
		if _, err := r.Read(next.seq, next.data); !errors.Is(err, ErrUnreadable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASeekingReaderBeginsWithTheNextWholeCommit(t *testing.T) {
	var s stream
	head := s.write(Head{}, "a", 1, 99)
	head.Decided.Control = 7
	s.write(head, "a", 2, 99)
	r := Reader{Seeking: true}
	var numbers []uint64
	for seq := 2; seq <= len(s); seq++ {
		commit, err := r.Read(uint64(seq), s[seq-1])
		if err != nil {
			t.Fatal(err)
		}
		if commit != nil {
			numbers = append(numbers, commit.Number)
		}
	}
	if len(numbers) != 1 || numbers[0] != 2 || r.Head.Decided.Control != 7 || !r.Head.Is(s[len(s)-1]) {
		t.Errorf("read commits %v, up to %+v", numbers, r.Head)
	}
}
