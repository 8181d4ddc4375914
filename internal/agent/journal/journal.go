// Package journal owns the write-ahead log that keeps an agent's state across restarts.
package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/platform/fsync"
)

const (
	fileName = "journal"
	// A journal is rewritten when it has grown by slack plus its compacted size,
	// which keeps the cost of rewriting in proportion to what was appended.
	slack = 1 << 20
	// spare is how much more is set aside for it, so that it can go on while a full disk keeps it from being rewritten.
	spare = 1 << 20
)

// Owner is the agent that writes a journal.
type Owner struct {
	Pool string `json:"pool"`
	Host string `json:"host"`
	// Boot identifies the run of the machine.
	Boot string `json:"boot,omitempty"`
}

// Contents is what a journal holds.
type Contents struct {
	// Instance is chosen at random when the journal is created.
	Instance string
	// Owner is who made the last change.
	Owner Owner
	State reconcile.State
}

// Journal is an open journal. The caller must hold a lock on its directory.
type Journal struct {
	// OnFull, if set, is called when an append finds no room on the disk, with the number of
	// calls so far for that append. It reports whether to try again.
	OnFull func(tries int) bool

	path            string
	owner           Owner
	contents        Contents
	file            *os.File
	size, compacted int
}

// Open reads or creates the journal in dir. It leaves untouched one that is
// damaged, is in a newer format, or is another agent's.
func Open(dir string, owner Owner) (*Journal, Contents, error) {
	j := &Journal{path: filepath.Join(dir, fileName), owner: owner}
	data, err := os.ReadFile(j.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		j.contents = Contents{Instance: rand.Text(), Owner: owner}
		err = nil
	case err == nil:
		j.contents, j.size, err = parse(data)
		if err == nil {
			err = j.contents.checkOwner(owner)
		}
	}
	if err == nil {
		// This also cuts off a torn tail.
		err = j.compact()
	}
	if diskspace.IsFull(err) && j.size > 0 {
		err = j.reopen(len(data))
	}
	if err != nil {
		return nil, Contents{}, fmt.Errorf("open %s: %w", j.path, err)
	}
	contents := j.contents
	contents.State.Entries = maps.Clone(contents.State.Entries)
	contents.State.Replicas = maps.Clone(contents.State.Replicas)
	contents.State.Past = slices.Clone(contents.State.Past)
	return j, contents, nil
}

func (c Contents) checkOwner(owner Owner) error {
	switch {
	case c.Owner.Pool != owner.Pool:
		// Stamps and attempt keys mean something only within one pool.
		return fmt.Errorf("it belongs to pool %q; give pool %q a --data-dir of its own", c.Owner.Pool, owner.Pool)
	case c.Owner.Host != owner.Host && len(c.State.Entries)+len(c.State.Replicas) > 0:
		return fmt.Errorf("it holds unfinished work of host %q; use that --id, or another --data-dir", c.Owner.Host)
	}
	return nil
}

// Append makes a change durable, with one sync. After an error the journal must
// be closed, since what reached the disk is unknown.
func (j *Journal) Append(change reconcile.Change) error {
	r := record{Change: change}
	if j.contents.Owner != j.owner {
		r.Owner = &j.owner
	}
	j.contents.apply(r)
	err := j.store(r)
	for tries := 0; diskspace.IsFull(err) && j.OnFull != nil && j.OnFull(tries); tries++ {
		err = j.store(r)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", j.path, err)
	}
	return nil
}

// store can be repeated after it has found the disk full, since it writes the same bytes to the same place.
func (j *Journal) store(r record) error {
	if j.size > 2*j.compacted+slack {
		if err := j.compact(); !diskspace.IsFull(err) {
			return err
		}
	}
	data := frame(r)
	if err := writeAndSync(j.file, data, j.size); err != nil {
		return err
	}
	j.size += len(data)
	return nil
}

// reopen goes on in the file as it is, less any torn tail, when there is no room to rewrite it.
func (j *Journal) reopen(length int) (err error) {
	j.file, err = os.OpenFile(j.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	// Truncating also frees what was set aside, so it is not done without need.
	if length > j.size {
		if err := j.file.Truncate(int64(j.size)); err != nil {
			return errors.Join(err, j.file.Close())
		}
	}
	_ = diskspace.Allocate(j.file, int64(j.size+spare))
	return nil
}

// Close closes the file.
func (j *Journal) Close() error { return j.file.Close() }

// compact replaces the file by one with a single record.
func (j *Journal) compact() error {
	state := j.contents.State
	data := append(header(), frame(record{
		Instance: j.contents.Instance,
		Owner:    &j.contents.Owner,
		Change: reconcile.Change{
			Token:       state.Token,
			Number:      state.Number,
			Past:        state.Past,
			Put:         slices.Collect(maps.Values(state.Entries)),
			PutReplicas: slices.Collect(maps.Values(state.Replicas)),
		},
	})...)

	file, err := os.OpenFile(j.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	// The old file has room set aside, so it is kept if the new one cannot get any.
	err = diskspace.Allocate(file, int64(2*len(data)+slack+spare))
	if !diskspace.IsFull(err) || j.size == 0 {
		err = writeAndSync(file, data, 0)
	}
	if err == nil {
		err = os.Rename(file.Name(), j.path)
	}
	if err != nil {
		return errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	if j.file != nil {
		_ = j.file.Close()
	}
	j.file = file
	j.size = len(data)
	j.compacted = len(data)
	if err := fsync.Path(filepath.Dir(j.path)); err != nil {
		// The cause is not wrapped: whatever it is, which file outlasts a crash is unknown, and no caller may go on.
		return errors.New(err.Error())
	}
	return nil
}

func writeAndSync(file *os.File, data []byte, offset int) error {
	if _, err := file.WriteAt(data, int64(offset)); err != nil {
		return err
	}
	return file.Sync()
}
