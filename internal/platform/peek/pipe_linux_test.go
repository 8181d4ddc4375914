package peek

import (
	"errors"
	"os"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
)

func TestAPipeThatAnotherReadsHasNoEnd(t *testing.T) {
	reader, writer, err := os.Pipe()
	expect.NoError(t, err)
	defer reader.Close()
	s := New(reader, 0)
	defer s.Close()
	_, err = writer.WriteString("abc")
	expect.NoError(t, err)
	checkPeek(t, s, "abc")
	_, err = writer.WriteString("def")
	expect.NoError(t, errors.Join(err, writer.Close()))
	_, err = reader.Read(make([]byte, 2))
	expect.NoError(t, err)
	if data, last, err := s.Peek(10); last || !errors.Is(err, errShared) {
		t.Errorf("peeked %q, %v and %v", data, last, err)
	}
}

func TestAFileThatFailsIsNotEmpty(t *testing.T) {
	for name, test := range map[string]struct {
		path string
		flag int
		want Kind
	}{
		"a read that fails": {"/proc/self/mem", os.O_RDONLY, Ready},
		"a directory":       {t.TempDir(), os.O_RDONLY, Ready},
		"only for writing":  {t.TempDir() + "/log", os.O_WRONLY | os.O_CREATE, Empty},
	} {
		file, err := os.OpenFile(test.path, test.flag, 0o600)
		expect.NoError(t, err)
		if got := Probe(file); got != test.want {
			t.Errorf("%s is of kind %d, not %d", name, got, test.want)
		}
		expect.NoError(t, file.Close())
	}
}
