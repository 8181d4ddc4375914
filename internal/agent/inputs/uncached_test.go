package inputs

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestAnUncachedFileIsWhole(t *testing.T) {
	// Where there is a /dev/shm, its file system refuses uncached writes.
	dirs := []string{t.TempDir()}
	if dir, err := os.MkdirTemp("/dev/shm", "billet"); err == nil {
		defer os.RemoveAll(dir)
		dirs = append(dirs, dir)
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, "chunk")
		for _, want := range [][]byte{bytes.Repeat([]byte("abc"), 100_001), []byte("shorter")} {
			if err := writeFileUncached(path, want, 0o600); err != nil {
				t.Fatal(err)
			}
			if got, err := os.ReadFile(path); !bytes.Equal(got, want) {
				t.Errorf("%s has %d bytes, want %d: %v", path, len(got), len(want), err)
			}
		}
	}
}
