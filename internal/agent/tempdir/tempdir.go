// Package tempdir owns the temporary directories of attempts, which lie at
//
//	BASE/billet-ID/OWNER/N
//
// BASE is the agent's TMPDIR. The path is short, since programs put Unix sockets there.
//
// The root, billet-ID, and an owner's part of it have random names and cannot be listed, so nobody can
// prepare or guess them. They last as long as the supervisor. If something removes one, the
// next has another name: a path that RootOf or PartOf returns always means the same directory.
package tempdir

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// maxRemovals is how many directories with files in them are removed at once.
const maxRemovals = 4

// RootOf returns the root that holds an attempt's temporary directory, and those of all other owners.
func RootOf(dir string) string { return filepath.Dir(PartOf(dir)) }

// PartOf returns the owner's part of the root, which holds the temporary directories of that owner alone.
func PartOf(dir string) string { return filepath.Dir(dir) }

// Tree makes and removes one supervisor's temporary directories. It is safe for concurrent use.
type Tree struct {
	// notes has a link to each root that may exist, so that a later supervisor can remove it.
	notes    string
	removals sync.WaitGroup
	removing chan struct{}
	named    atomic.Uint64

	mu sync.Mutex
	// root is nil until the first directory is made. parts is by owner.
	root  *directory
	parts map[string]*directory
}

// NewTree returns a Tree that notes its roots in a data directory.
func NewTree(data workdir.Layout) *Tree {
	return &Tree{notes: data.TempRoots(), removing: make(chan struct{}, maxRemovals)}
}

// Dir is one temporary directory.
type Dir struct {
	tree  *Tree
	part  *directory
	name  string
	users atomic.Int32
	// unused describes it as it was before its present use.
	unused unix.Stat_t
}

// Make returns a new directory that only user, or the caller's own user for nil, can enter.
// base counts only when a root has to be made.
func (t *Tree) Make(base, owner string, user *taskuser.User) (*Dir, error) {
	part, err := t.partOf(base, owner)
	var d *Dir
	if err == nil {
		d, err = t.makeIn(part, user)
	}
	if err != nil {
		return nil, fmt.Errorf("make its temporary directory in %s: %w", base, err)
	}
	d.users.Store(1)
	return d, nil
}

func (t *Tree) makeIn(part *directory, user *taskuser.User) (*Dir, error) {
	if spare := part.takeSpare(user); spare != nil {
		return spare, nil
	}
	d := &Dir{tree: t, part: part, name: t.newName()}
	if err := part.Mkdir(d.name, 0o700); err != nil {
		return nil, err
	}
	if user != nil {
		if err := part.Lchown(d.name, user.UID, user.GID); err != nil {
			return nil, err
		}
	}
	return d, d.markUnused()
}

func (t *Tree) newName() string { return strconv.FormatUint(t.named.Add(1), 36) }

// partOf makes an owner's part, and the root, unless they are in place.
func (t *Tree) partOf(base, owner string) (_ *directory, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	part := t.parts[owner]
	if !part.inPlace() {
		if !t.root.inPlace() {
			t.parts = map[string]*directory{}
			t.root, err = t.makeRoot(base)
			if err != nil {
				return nil, err
			}
		}
		part, err = makeDirectory(t.root.Root, randomName(partNameLength))
		if err != nil {
			return nil, err
		}
		part.spares = make(chan *Dir, maxSpares)
		t.parts[owner] = part
	}
	return part, nil
}

// Close removes all the directories. It leaves what takes longer than patience to the next supervisor.
func (t *Tree) Close(patience time.Duration) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.removals.Wait()
		t.mu.Lock()
		t.root.unlock()
		t.root = nil
		t.mu.Unlock()
		t.RemoveAbandoned()
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}

// Path returns "" for a nil Dir.
func (d *Dir) Path() string {
	if d == nil {
		return ""
	}
	return filepath.Join(d.part.Name(), d.name)
}

// Share adds a user of the directory, who must call Release. It reports false if the directory is nil or has gone.
func (d *Dir) Share() bool {
	for d != nil {
		n := d.users.Load()
		if n == 0 || d.users.CompareAndSwap(n, n+1) {
			return n > 0
		}
	}
	return false
}

// Release removes the directory once its last user has let go: at once if it is empty, and otherwise in the background.
func (d *Dir) Release() {
	if d != nil && d.users.Add(-1) == 0 && !d.keepSpare() {
		d.remove()
	}
}

func (d *Dir) remove() {
	if err := d.part.rmdir(d.name); err == nil || errors.Is(err, fs.ErrNotExist) {
		return
	}
	d.tree.removals.Go(func() {
		d.tree.removing <- struct{}{}
		defer func() { <-d.tree.removing }()
		if err := remove(d.part.Root, d.name); err != nil {
			log.Print(err)
		}
	})
}

// remove leaves a directory in which a file system is mounted, whose files are not the attempt's.
func remove(parent *os.Root, name string) error {
	path := filepath.Join(parent.Name(), name)
	err := error(syscall.EBUSY)
	if !workdir.HoldsMount(path) {
		err = workdir.RemoveIn(parent, name)
	}
	if err != nil {
		return fmt.Errorf("remove %s: %w", path, err)
	}
	return nil
}
