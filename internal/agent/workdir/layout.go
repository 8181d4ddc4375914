// Package workdir owns the agent's data directory: its layout and format, which directories in it
// are Billet's and whose they are, their clean-up, and what happens when the disk fills.
package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/internal/agent/taskuser"
)

// Layout is the absolute path of a data directory, and names what is in it.
type Layout string

func (l Layout) path(parts ...string) string {
	return filepath.Join(string(l), filepath.Join(parts...))
}

// Parts are the directories at the top.
func (l Layout) Parts() []string {
	return []string{l.Private(), l.path("tasks"), l.path("replicas"), l.path("services")}
}

// Private holds the socket, so its mode decides who may start processes.
func (l Layout) Private() string { return l.path("supervisor") }

// Lock is the file that a supervisor keeps locked for as long as it lives.
func (l Layout) Lock() string { return l.path("supervisor", "lock") }

// SupervisorLog takes the supervisor's standard error.
func (l Layout) SupervisorLog() string { return l.path("supervisor", "log") }

// DevicesFile is where an agent records which card each GPU device is.
func (l Layout) DevicesFile() string { return l.path("supervisor", "gpus") }

// UnsentOutput is where an agent lists the attempts whose output the pool has yet to store.
func (l Layout) UnsentOutput() string { return l.path("supervisor", "unsent") }

// TempRoots holds a link to each directory in which a supervisor keeps the temporary directories of attempts.
func (l Layout) TempRoots() string { return l.path("supervisor", "tmp") }

func (l Layout) reserve() string { return l.path("supervisor", "reserve") }

// Retired holds the lock and the socket of an earlier release's supervisor, until its attempts have ended.
func (l Layout) Retired() string { return l.path("supervisor", "retired") }

// RetiredLock is the Lock of a retired supervisor.
func (l Layout) RetiredLock() string { return l.path("supervisor", "retired", "lock") }

// Records holds a file for each attempt that has not been forgotten, so that
// recovery need not visit the directory of every attempt that ever ran.
func (l Layout) Records() string { return l.path("supervisor", "attempts") }

// Record is an attempt's file in Records.
func (l Layout) Record(key string) string { return l.path("supervisor", "attempts", key) }

// Attempt holds a task attempt's output, its result and its working directory.
func (l Layout) Attempt(key string) string { return l.path("tasks", key) }

// Work is the directory in which a task's attempt runs.
func (l Layout) Work(key string) string { return l.path("tasks", key, "work") }

// Result is where an attempt's record moves once it is forgotten.
func (l Layout) Result(key string) string { return l.path("tasks", key, "result") }

// SharedLog holds the output of a replica's processes, one after another.
func (l Layout) SharedLog(name string) string { return l.path("replicas", name) }

// OutputDir returns where the output of an attempt or a log is, and whether that directory exists.
func (l Layout) OutputDir(key string) (dir string, found bool) {
	for _, dir := range []string{l.Attempt(key), l.SharedLog(key)} {
		if exists(dir) {
			return dir, true
		}
	}
	return l.Attempt(key), false
}

// Partition is the directory in which a service's partition runs. It outlasts the replicas.
func (l Layout) Partition(service string, n int) string {
	return l.path("services", service, strconv.Itoa(n))
}

func (l Layout) format() string { return l.path("format") }

// Create makes the data directory, or checks and completes one that exists.
func (l Layout) Create() error {
	if err := os.MkdirAll(string(l), 0o700); err != nil {
		return err
	}
	if err := l.checkUnclaimed(); err != nil {
		return err
	}
	if err := l.markFormat(); err != nil {
		return err
	}
	return l.makeDirs()
}

func (l Layout) makeDirs() error {
	defer spreadDirectories(l.path("tasks"))
	return errors.Join(
		os.MkdirAll(l.Records(), 0o700),
		os.Chmod(l.Private(), 0o700),
		os.MkdirAll(l.path("tasks"), 0o700),
	)
}

// RetryIfRemoved calls do. If that fails for a missing directory, as after a clean-up of /tmp,
// it makes the directories again and repeats the call.
func (l Layout) RetryIfRemoved(do func() error) error {
	err := do()
	if errors.Is(err, fs.ErrNotExist) && l.makeDirs() == nil {
		return do()
	}
	return err
}

// Claim creates an attempt's directory, which is what keeps a key from running twice.
func (l Layout) Claim(key string) error {
	return l.RetryIfRemoved(func() error { return os.Mkdir(l.Attempt(key), 0o700) })
}

// MakeWorkDir creates a working directory, and gives it to the user if there is one. The directories
// above it stay root's and can only be passed through, so no task can list them, or put a link
// where the supervisor will write.
func (l Layout) MakeWorkDir(dir string, user *taskuser.User) error {
	partition := strings.HasPrefix(dir, l.path("services")+"/")
	if partition {
		if err := l.MakePersistent(dir); err != nil {
			return err
		}
	}
	// The parent is nearly always there.
	err := os.Mkdir(dir, 0o700)
	if err != nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil || user == nil {
		return err
	}
	for above := filepath.Dir(dir); strings.HasPrefix(above, string(l)+"/"); above = filepath.Dir(above) {
		err := errors.ErrUnsupported
		if partition && above == filepath.Dir(dir) {
			// A container may have opened the directory of another partition, which this one must go on guarding.
			err = AdmitOnly(above, user)
		}
		if errors.Is(err, errors.ErrUnsupported) {
			err = os.Chmod(above, 0o711)
		}
		if err != nil {
			return err
		}
	}
	return os.Lchown(dir, user.UID, user.GID)
}

// maxKey is the longest file name on the file systems of Linux and macOS.
const maxKey = 255

// CheckName refuses a key or a service's name that would not stay one part of a path.
func CheckName(key string) error {
	reserved := key == "" || key == "." || key == ".." || strings.HasPrefix(key, trashPrefix)
	if reserved || len(key) > maxKey || strings.ContainsAny(key, "/\x00") {
		return fmt.Errorf("%q cannot name a directory", key)
	}
	return nil
}
