package cli

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// readDocument reads and checks a file, or standard input for "-".
func (a *app) readDocument(ctx context.Context, path string, purpose api.Purpose) (api.Document, error) {
	name, data, err := a.readFile(ctx, path)
	if err != nil {
		return api.Document{}, err
	}
	a.inputDir = documentDirectory(path)
	return api.ReadDocument(name, data, purpose)
}

// documentDirectory is the current one for a document that is piped in, also as /dev/stdin or by a shell's <(...).
func documentDirectory(path string) string {
	dir := filepath.Dir(path)
	if slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, dir) {
		return "."
	}
	return dir
}

// readFile also returns the name to report the file's faults under.
func (a *app) readFile(ctx context.Context, path string) (string, []byte, error) {
	var data []byte
	// A read from a terminal or a pipe cannot be interrupted, only left behind.
	done := make(chan error, 1)
	name := path
	if path == "-" {
		name = "stdin"
	}
	go func() {
		var err error
		data, err = a.readBounded(path)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return name, nil, ctx.Err()
	case err := <-done:
		return name, data, err
	}
}

// readBounded reads no more than it takes to tell that a file is too large.
func (a *app) readBounded(path string) ([]byte, error) {
	from := a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		from = file
	}
	return io.ReadAll(io.LimitReader(from, api.MaxFileBytes+1))
}
