package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A data directory may hold its user's files too, so a place in it proves nothing.

var (
	trashName   = regexp.MustCompile("^" + regexp.QuoteMeta(trashPrefix) + "[A-Z2-7]{26,}$")
	segmentName = regexp.MustCompile(`^(stdout|stderr|order)\.[0-9]+$`)
)

func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// checkUnclaimed refuses a directory that no agent has used, in which someone else
// has taken the agent's names.
func (l layout) checkUnclaimed() error {
	if present(l.format()) || present(l.records()) {
		return nil
	}
	for _, name := range []string{"tasks", "replicas", "services"} {
		if present(l.path(name)) {
			return fmt.Errorf("%s was not made by an agent; choose a new or empty --data-dir", l.path(name))
		}
	}
	return nil
}

// receipt is a file whose presence says that a supervisor made dir.
func (l layout) receipt(dir string) string {
	return l.path("supervisor", "made", strings.TrimPrefix(dir, string(l)))
}

// makeLasting creates a replica's log or a partition's directory, neither of which has a
// record. One that is there already is used, and stays its maker's.
func (l layout) makeLasting(dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(l.receipt(dir)), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(l.receipt(dir), nil, 0o600); err != nil {
			return err
		}
	}
	return os.MkdirAll(dir, 0o700)
}

func (l layout) isAttempt(dir string) bool { return filepath.Dir(dir) == l.path("tasks") }

// made reports whether there is evidence that a supervisor made dir.
func (l layout) made(dir string) bool {
	key := filepath.Base(dir)
	switch {
	case l.isAttempt(dir):
		// In this order, since the record moves.
		return present(l.record(key)) || isResult(l.result(key), key) || onlyOutput(dir)
	case present(l.receipt(dir)):
		return true
	}
	return dir == l.sharedLog(key) && onlyOutput(dir)
}

func isResult(path, key string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular() && readRecord(path, key).Over()
}

// onlyOutput recognises a directory whose record or receipt a power cut has taken.
func onlyOutput(dir string) bool {
	entries, _ := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "work" })
	return len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return !e.Type().IsRegular() || !segmentName.MatchString(e.Name())
	})
}
