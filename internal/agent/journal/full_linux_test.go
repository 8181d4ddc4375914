package journal

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/tests/need"
)

func TestJournalGoesOnAndReopensOnAFullDisk(t *testing.T) {
	dir := need.SmallDisk(t, 4<<20)
	write(t, dir, owner)
	filler := filepath.Join(dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}

	j, _, err := Open(dir, owner)
	if err != nil {
		t.Fatal(err)
	}
	defer j.Close()
	var number, untilFull uint64
	j.OnFull = func(int) bool {
		untilFull = number
		return os.Remove(filler) == nil
	}
	const size = slack / 10
	for number < 30 {
		number++
		change := put(number, "a")
		change.Put[0].Reason = strings.Repeat("x", size)
		if err := j.Append(change); err != nil {
			t.Fatal(err)
		}
	}
	if untilFull*size < slack+spare/2 {
		t.Errorf("it asked for room at change %d", untilFull)
	}
	if c, _, err := parse(bytesOf(dir)); err != nil || c.State.Number != number {
		t.Errorf("the journal has %d of %d changes: %v", c.State.Number, number, err)
	}
}
