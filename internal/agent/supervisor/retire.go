package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// A supervisor cannot hand its children over, so one of an earlier revision, or with another mode of sandboxes, is retired: it keeps
// the attempts that it has, under a lock and a socket that are moved aside, while a new supervisor
// takes all further work. They share the directory of records.

// supervisors are those that a Client is attached to. Usually retired is nil.
type supervisors struct{ current, retired *connection }

func attachAll(dir workdir.Layout, mode sandbox.Mode) (s supervisors, err error) {
	s.retired, err = attachRetired(dir)
	if err != nil {
		return s, err
	}
	s.current, err = attach(dir, mode)
	if err != nil {
		if s.retired != nil {
			_ = s.retired.conn.Close()
		}
		return s, err
	}
	otherMode := s.current.hello.Sandboxes != mode
	outdated := (s.current.hello.Revision < revision || otherMode) && s.current.reaped == nil
	if outdated && s.retired == nil && retire(dir) == nil {
		_ = s.current.conn.Close()
		return attachAll(dir, mode)
	}
	// One that cannot be retired yet goes on serving, unless it would run work in the wrong kind of sandbox, or in none.
	if otherMode {
		_ = s.current.conn.Close()
		if s.retired != nil {
			_ = s.retired.conn.Close()
		}
		return s, fmt.Errorf("the supervisor (pid %d) was started with another --trusted-users, --task-user or --run-as-submitter, "+
			"and cannot be replaced until its tasks or an earlier supervisor's have ended", s.current.hello.PID)
	}
	return s, nil
}

// retire hard-links the supervisor's socket and lock into the retired directory.
// attachRetired then removes the lock's old name, so that a new supervisor can start.
func retire(dir workdir.Layout) error {
	if err := os.Mkdir(dir.Retired(), 0o700); err != nil {
		return err
	}
	if err := os.Link(filepath.Join(dir.Private(), socketName), filepath.Join(dir.Retired(), socketName)); err != nil {
		return err
	}
	return os.Link(dir.Lock(), dir.RetiredLock())
}

// attachRetired returns nil unless a retired supervisor still runs something. It lets an idle one exit.
func attachRetired(dir workdir.Layout) (*connection, error) {
	aside, err := os.Stat(dir.RetiredLock())
	if err != nil {
		return nil, os.RemoveAll(dir.Retired())
	}
	if lock, err := os.Stat(dir.Lock()); err == nil && os.SameFile(lock, aside) {
		if err := os.Remove(dir.Lock()); err != nil {
			return nil, err
		}
	}
	for deadline := time.Now().Add(attachTimeout); time.Now().Before(deadline); time.Sleep(retryPause) {
		lock, err := tryLock(dir.RetiredLock())
		if err != nil {
			return nil, err
		}
		if lock != nil {
			return nil, errors.Join(os.RemoveAll(dir.Retired()), lock.Close())
		}
		c := &connection{}
		if c.connect(dir.Retired(), deadline) != nil {
			continue
		}
		if slices.ContainsFunc(c.hello.Attempts, func(s Status) bool { return !s.Over() }) {
			return c, nil
		}
		_ = c.conn.Close()
	}
	return nil, fmt.Errorf("the supervisor that holds %s neither answers nor exits", dir.RetiredLock())
}

// retiredSupervisor is a Client's side of a retired supervisor.
type retiredSupervisor struct {
	commands  *queue[command]
	revision  int
	sandboxes sandbox.Mode
	// running has the keys of its attempts that have not ended. finished closes when there are none.
	running  map[string]bool
	finished chan struct{}
}

func newRetiredSupervisor(h hello) *retiredSupervisor {
	r := &retiredSupervisor{
		commands:  newQueue[command](),
		revision:  h.Revision,
		sandboxes: h.Sandboxes,
		running:   map[string]bool{},
		finished:  make(chan struct{}),
	}
	for _, status := range h.Attempts {
		if !status.Over() {
			r.running[status.Key] = true
		}
	}
	return r
}

func (r *retiredSupervisor) ended(key string) {
	if !r.running[key] {
		return
	}
	delete(r.running, key)
	if len(r.running) == 0 {
		close(r.finished)
	}
}

// Unseparated counts the attempts that a retired supervisor runs outside any sandbox.
func (c *Client) Unseparated() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retired == nil || c.retired.sandboxes != sandbox.Off {
		return 0
	}
	return len(c.retired.running)
}

// AdoptLog names the log that an attempt from before Open writes to.
func (c *Client) AdoptLog(key, log string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a := c.live[key]; a != nil {
		a.log = log
	}
}

// UnderFirstRelease reports whether an attempt runs under the first release's supervisor, as its hooks and checks
// then do. That supervisor gives them no TMPDIR and hides no GPUs.
func (c *Client) UnderFirstRelease(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.retired != nil && c.retired.revision == 0 && c.retired.running[key]
}

// put queues a command. A start goes to one supervisor. Both get the rest, and ignore keys that they do not
// know. The caller holds mu.
func (c *Client) put(cmd command) {
	switch {
	case c.retired == nil:
		c.commands.put(cmd)
	case cmd.Start == nil:
		c.commands.put(cmd)
		c.retired.commands.put(cmd)
	case c.retiredWritesTo(cmd.Start.Log) || c.retired.running[cmd.Start.Beside]:
		// A log has one writer, and a sandbox one supervisor. So hooks and checks run beside their replica.
		c.retired.running[cmd.Start.Key] = true
		c.retired.commands.put(cmd)
	default:
		c.commands.put(cmd)
	}
}

func (c *Client) retiredWritesTo(log string) bool {
	for key := range c.retired.running {
		if a := c.live[key]; a != nil && log != "" && a.log == log {
			return true
		}
	}
	return false
}
