package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/platform/wakeup"
)

// Member is an attempt's place in a sandbox.
type Member struct {
	pool    *Pool
	sandbox *sandbox
	request Request
	// home is the name of its directory in the sandbox's homes, once that is mounted.
	home string

	// mu is held for reading during Run, and guards left.
	mu   sync.RWMutex
	left bool
}

// Run calls look and then start, inside the sandbox and in dir. look has the attempt's rights to files. The children
// that start forks are born in the sandbox and in dir. Neither function can reach /proc/self.
//
// The first call shows the attempt's own directory as it is then, and must return before any other begins.
func (m *Member) Run(dir string, look, start func() error) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.left {
		return errors.New("it has left its sandbox")
	}
	home, inData := beneath(m.sandbox.dataDir, m.request.Home)
	tree := noFile
	if m.home == "" && inData {
		var err error
		tree, err = cloneTree(unix.AT_FDCWD, m.request.Home)
		if err != nil {
			return err
		}
		defer unix.Close(tree)
	}
	m.pool.files.count()
	return m.pool.threads.run(m.sandbox.ns, func() error {
		if tree != noFile {
			if err := m.sandbox.homes.add(home, tree); err != nil {
				return err
			}
			m.home = home
		}
		enterAndLook := func() error { return inOrder(func() error { return enterDir(dir) }, look) }
		if err := m.request.User.OnThread(enterAndLook); err != nil {
			return err
		}
		if m.pool.mode == AnyAccount && m.request.User != nil {
			if err := newSessionKeyring(); err != nil {
				return err
			}
		}
		return m.sandbox.init.timer.during(start)
	})
}

// enterDir refuses a directory outside the sandbox's mounts, to which a link in /proc could lead.
func enterDir(dir string) error {
	if err := unix.Chdir(dir); err != nil {
		return &DirError{Err: err}
	}
	if _, err := syscall.Getwd(); err != nil {
		return &DirError{Err: err}
	}
	return nil
}

// Restrict fits the attributes of a process to a start from within Run. programs are the files that it may execute.
func (m *Member) Restrict(attr *syscall.ProcAttr, programs []string) {
	// The child cannot see its parent, which Go would take for that one's death. The init does this signal's job.
	attr.Sys.Pdeathsig = 0
	// In the child, a path could lead through /proc/self/fd to the supervisor's open directories. So the child
	// inherits its working directory, and closes the supervisor's files before the kernel looks for its program.
	attr.Dir = ""
	limit := m.pool.files.above(int(slices.Max(attr.Files)))
	if slices.ContainsFunc(programs, isOwnersChoice) {
		const closed = ^uintptr(0)
		attr.Files = slices.Concat(attr.Files, slices.Repeat([]uintptr{closed}, max(0, limit-len(attr.Files))))
	}
}

// isOwnersChoice reports whether an owner may decide where a program's path, or that of its interpreter, leads.
func isOwnersChoice(program string) bool {
	// Dir would clean the path, and so overlook a link that ".." follows.
	dir, _ := filepath.Split(program)
	return dir != "/bin/" && dir != "/usr/bin/"
}

// HostPath returns the path of a file that /proc names as one of the sandbox's processes'. m may be nil.
func (m *Member) HostPath(path string) string {
	if m == nil {
		return path
	}
	return strings.TrimPrefix(path, m.sandbox.root)
}

// Alive reports false once the sandbox's init has died, which kills all its processes.
func (m *Member) Alive() bool { return m.sandbox.init.alive() }

// Leave ends the membership. The attempt's directory is unmounted a little later, or with atOnce before Leave returns.
func (m *Member) Leave(atOnce bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.left = true
	s := m.sandbox
	if m.home != "" {
		s.homes.release(m.home)
		if atOnce {
			s.changing.Lock()
			logFailure(m.pool.sweep(s))
			s.changing.Unlock()
		} else if s.ended.Add(1) == sweepBatch {
			wakeup.Poke(m.pool.wake)
		}
	}
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	s.users--
	s.lastUsed = time.Now()
}

// fileLimit bounds the numbers of the supervisor's open files. A new file gets the lowest
// free number, so the files of each launch show how far the numbers have risen since the last count.
type fileLimit struct {
	mu      sync.Mutex
	highest int
	counted time.Time
}

// count lists the open files, unless it did so a moment ago. It is not for a thread in a sandbox.
func (l *fileLimit) count() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.counted) < time.Second {
		return
	}
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return
	}
	l.counted = time.Now()
	l.highest = 0
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		l.highest = max(l.highest, fd)
	}
}

// above returns the bound, given a file that has just been opened.
func (l *fileLimit) above(fd int) int {
	// The margin is for the files that other launches open meanwhile.
	const margin = 32
	l.mu.Lock()
	defer l.mu.Unlock()
	l.highest = max(l.highest, fd)
	var allowed unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &allowed)
	// The child needs a number above the bound for its pipe to the parent.
	return int(min(uint64(l.highest+margin), allowed.Cur-2))
}
