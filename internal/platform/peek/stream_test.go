package peek

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/expect"
)

func checkPeek(t *testing.T, s *Stream, want string) {
	t.Helper()
	if data, _, err := s.Peek(len(want)); err != nil || string(data) != want {
		t.Fatalf("peeked %q and %v, not %q", data, err, want)
	}
}

func TestAReaderIsRewoundOnlyWithinWhatIsKept(t *testing.T) {
	s := New(strings.NewReader("abcdef"), 4)
	defer s.Close()
	s.Await(t.Context(), time.Minute)
	checkPeek(t, s, "abcd")
	expect.NoError(t, s.ConsumeTo(3))
	expect.NoError(t, s.Rewind())
	checkPeek(t, s, "abc")
	expect.NoError(t, s.ConsumeTo(3))
	checkPeek(t, s, "de")
	expect.NoError(t, s.ConsumeTo(5))
	if s.Rewind() == nil {
		t.Error("it went back over more than it keeps")
	}
}

func TestAFileThatHasChangedIsNotRewound(t *testing.T) {
	path := filepath.Join(t.TempDir(), "input")
	expect.NoError(t, os.WriteFile(path, []byte("before"), 0o600))
	file, err := os.Open(path)
	expect.NoError(t, err)
	defer file.Close()
	s := New(file, 0)
	defer s.Close()
	checkPeek(t, s, "before")
	expect.NoError(t, s.ConsumeTo(6))
	expect.NoError(t, os.WriteFile(path, []byte("after"), 0o600))
	if s.Rewind() == nil {
		t.Error("it went back in a file that has changed")
	}
}

func TestASharedFilesOffsetIsNeverPutBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "input")
	expect.NoError(t, os.WriteFile(path, []byte("abcdef"), 0o600))
	file, err := os.Open(path)
	expect.NoError(t, err)
	defer file.Close()
	s := New(file, 0)
	defer s.Close()
	checkPeek(t, s, "abc")
	_, err = file.Read(make([]byte, 4))
	expect.NoError(t, err)
	expect.NoError(t, s.ConsumeTo(2))
	checkPeek(t, s, "cdef")
	expect.NoError(t, s.ConsumeTo(4))
	expect.NoError(t, s.Rewind())
	checkPeek(t, s, "abcdef")
	if rest, _ := io.ReadAll(file); string(rest) != "ef" {
		t.Errorf("the other reader goes on with %q", rest)
	}
}
