package supervisor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// layout is the absolute path of a data directory, and names what is in it.
type layout string

func (l layout) path(parts ...string) string {
	return filepath.Join(string(l), filepath.Join(parts...))
}

// private holds the socket, so its mode decides who may start processes.
func (l layout) private() string { return l.path("supervisor") }
func (l layout) lock() string    { return l.path("supervisor", "lock") }
func (l layout) log() string     { return l.path("supervisor", "log") }

func (l layout) reserve() string { return l.path("supervisor", "reserve") }

// retired holds the lock and the socket of an earlier release's supervisor, until its attempts have ended.
func (l layout) retired() string     { return l.path("supervisor", "retired") }
func (l layout) retiredLock() string { return l.path("supervisor", "retired", "lock") }

// records holds a file for each attempt that has not been forgotten, so that
// recovery need not visit the directory of every attempt that ever ran.
func (l layout) records() string          { return l.path("supervisor", "attempts") }
func (l layout) record(key string) string { return l.path("supervisor", "attempts", key) }

func (l layout) attempt(key string) string { return l.path("tasks", key) }
func (l layout) work(key string) string    { return l.path("tasks", key, "work") }

// result is where an attempt's record moves once it is forgotten.
func (l layout) result(key string) string { return l.path("tasks", key, "result") }

// sharedLog holds the output of a replica's processes, one after another.
func (l layout) sharedLog(name string) string { return l.path("replicas", name) }

// outputDir returns where the output of an attempt or a log is.
func (l layout) outputDir(key string) string {
	if !present(l.attempt(key)) && present(l.sharedLog(key)) {
		return l.sharedLog(key)
	}
	return l.attempt(key)
}

func (l layout) partition(service string, n int) string {
	return l.path("services", service, strconv.Itoa(n))
}

func (l layout) format() string { return l.path("format") }

func (l layout) create() error {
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

func (l layout) makeDirs() error {
	defer scatter(l.path("tasks"))
	return errors.Join(
		os.MkdirAll(l.records(), 0o700),
		os.Chmod(l.private(), 0o700),
		os.MkdirAll(l.path("tasks"), 0o700),
	)
}

// restoring calls do, and again if that missed a directory, which a cleaner of /tmp may have removed.
func (l layout) restoring(do func() error) error {
	err := do()
	if errors.Is(err, fs.ErrNotExist) && l.makeDirs() == nil {
		return do()
	}
	return err
}

// claim creates an attempt's directory, which is what keeps a key from running twice.
func (l layout) claim(key string) error {
	return l.restoring(func() error { return os.Mkdir(l.attempt(key), 0o700) })
}

// makeWorkDir gives the directory, if there is a user, to that user. Those above it
// stay root's and can only be passed through, so no task can put a link where the
// supervisor will write, or list what is there.
func (l layout) makeWorkDir(dir string, user *User) error {
	if strings.HasPrefix(dir, l.path("services")+"/") {
		if err := l.makeLasting(dir); err != nil {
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
		if err := os.Chmod(above, 0o711); err != nil {
			return err
		}
	}
	return os.Lchown(dir, user.UID, user.GID)
}
