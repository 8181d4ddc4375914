package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// A supervisor cannot hand its children over, so one of an earlier revision is retired: it keeps
// the attempts that it has, under a lock and a socket that are moved aside, while a new supervisor
// takes all further work. They share the directory of records.

// supervisors are those that a Runner is attached to. Usually retired is nil.
type supervisors struct{ current, retired *link }

func attachAll(dir layout) (s supervisors, err error) {
	if s.retired, err = attachRetired(dir); err != nil {
		return s, err
	}
	if s.current, err = attach(dir); err != nil {
		if s.retired != nil {
			_ = s.retired.conn.Close()
		}
		return s, err
	}
	outdated := s.current.hello.Revision < revision && s.current.reaped == nil
	// One that cannot be retired yet goes on serving.
	if outdated && s.retired == nil && retire(dir) == nil {
		_ = s.current.conn.Close()
		return attachAll(dir)
	}
	return s, nil
}

// retire gives the supervisor's socket and lock their second names. attachRetired takes the first away.
func retire(dir layout) error {
	if err := os.Mkdir(dir.retired(), 0o700); err != nil {
		return err
	}
	if err := os.Link(filepath.Join(dir.private(), socketName), filepath.Join(dir.retired(), socketName)); err != nil {
		return err
	}
	return os.Link(dir.lock(), dir.retiredLock())
}

// attachRetired returns nil unless a retired supervisor still runs something. It lets an idle one exit.
func attachRetired(dir layout) (*link, error) {
	aside, err := os.Stat(dir.retiredLock())
	if err != nil {
		return nil, os.RemoveAll(dir.retired())
	}
	if lock, err := os.Stat(dir.lock()); err == nil && os.SameFile(lock, aside) {
		if err := os.Remove(dir.lock()); err != nil {
			return nil, err
		}
	}
	for deadline := time.Now().Add(attachTimeout); time.Now().Before(deadline); time.Sleep(attachPause) {
		lock, err := tryLock(dir.retiredLock())
		if err != nil {
			return nil, err
		}
		if lock != nil {
			return nil, errors.Join(os.RemoveAll(dir.retired()), lock.Close())
		}
		l := &link{}
		if l.greet(dir.retired(), deadline) != nil {
			continue
		}
		if slices.ContainsFunc(l.hello.Attempts, func(s Status) bool { return !s.Over() }) {
			return l, nil
		}
		_ = l.conn.Close()
	}
	return nil, fmt.Errorf("the supervisor that holds %s neither answers nor exits", dir.retiredLock())
}

// retiree is a Runner's side of a retired supervisor.
type retiree struct {
	commands *mailbox[command]
	// running has the keys of its attempts that have not ended. finished closes when there are none.
	running  map[string]bool
	finished chan struct{}
}

func newRetiree(h hello) *retiree {
	t := &retiree{commands: newMailbox[command](), running: map[string]bool{}, finished: make(chan struct{})}
	for _, status := range h.Attempts {
		if !status.Over() {
			t.running[status.Key] = true
		}
	}
	return t
}

func (t *retiree) ended(key string) {
	if !t.running[key] {
		return
	}
	delete(t.running, key)
	if len(t.running) == 0 {
		close(t.finished)
	}
}

// AdoptLog says to which log an attempt that Open has returned writes.
func (r *Runner) AdoptLog(key, log string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.live[key]; a != nil {
		a.log = log
	}
}

// put queues a command. Both supervisors get all but starts, and ignore keys that they do not
// know. The caller holds mu.
func (r *Runner) put(c command) {
	switch {
	case r.retiree == nil:
		r.commands.put(c)
	case c.Start == nil:
		r.commands.put(c)
		r.retiree.commands.put(c)
	case r.retireeWrites(c.Start.Log):
		// A log has one writer, so a hook runs beside its replica.
		r.retiree.running[c.Start.Key] = true
		r.retiree.commands.put(c)
	default:
		r.commands.put(c)
	}
}

func (r *Runner) retireeWrites(log string) bool {
	for key := range r.retiree.running {
		if a := r.live[key]; a != nil && log != "" && a.log == log {
			return true
		}
	}
	return false
}
