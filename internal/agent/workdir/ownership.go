package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/agent/output"
)

// A data directory may also hold its user's own files, so a path alone never shows that
// Billet made a directory. Only one with a record, a marker or nothing but output is removed.

var trashName = regexp.MustCompile("^" + regexp.QuoteMeta(trashPrefix) + "[A-Z2-7]{26,}$")

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// checkUnclaimed refuses a directory that no agent has used, in which someone else
// has taken the agent's names.
func (l Layout) checkUnclaimed() error {
	if exists(l.format()) || exists(l.Records()) {
		return nil
	}
	for _, name := range []string{"tasks", "replicas", "services"} {
		if exists(l.path(name)) {
			return fmt.Errorf("%s was not made by an agent; choose a new or empty --data-dir", l.path(name))
		}
	}
	return nil
}

// marker is a file whose presence says that a supervisor made dir.
func (l Layout) marker(dir string) string {
	return l.path("supervisor", "made", strings.TrimPrefix(dir, string(l)))
}

// MakePersistent creates a replica's log or a partition's directory, neither of which has a
// record. One that exists already is used, but gets no marker and so is never removed.
func (l Layout) MakePersistent(dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(l.marker(dir)), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(l.marker(dir), nil, 0o600); err != nil {
			return err
		}
	}
	return os.MkdirAll(dir, 0o700)
}

// IsAttempt reports whether dir is where a task's attempt would have its directory.
func (l Layout) IsAttempt(dir string) bool { return filepath.Dir(dir) == l.path("tasks") }

// madeBySupervisor reports whether there is evidence that a supervisor made dir.
func (c *Cleaner) madeBySupervisor(dir string) bool {
	key := filepath.Base(dir)
	switch {
	case c.dir.IsAttempt(dir):
		// In this order, since the record moves.
		return exists(c.dir.Record(key)) || c.attempts.HasResult(key) || onlyOutput(dir)
	case exists(c.dir.marker(dir)):
		return true
	}
	return dir == c.dir.SharedLog(key) && onlyOutput(dir)
}

// onlyOutput recognises a directory whose record or marker was lost in a power cut.
func onlyOutput(dir string) bool {
	entries, _ := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() == "work" || e.Name() == overlayDir || e.Name() == copiesFile
	})
	return len(entries) > 0 && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return !e.Type().IsRegular() || !output.IsSegmentName(e.Name())
	})
}
