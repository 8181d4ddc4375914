package inputs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/platform/fsync"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// parallelSyncs lets the file system commit many files together.
const parallelSyncs = 32

// note says what has been put in a replica's directory. It is kept where the replica cannot change it.
type note struct {
	// Inputs is the identity of the inputs, and is empty unless all of them are safely on the disk.
	Inputs string `json:"inputs,omitempty"`
	// Directory tells the directory from a later one at its path.
	Directory string `json:"directory,omitempty"`
	// Paths has all that may have come from inputs, and so may be removed. The version of one
	// that is being written has no content.
	Paths listing `json:"paths,omitempty"`
}

func directoryID(dir string) string {
	file, _ := diskspace.Stat(dir)
	return fmt.Sprint(file.Inode, file.Created.UnixNano())
}

// readNote takes a missing or damaged note for one of an empty directory.
func (f *Fetcher) readNote(dir string) (n note) {
	data, _ := os.ReadFile(f.Dir.InputsNote(dir))
	if codec.Unmarshal(data, &n) != nil {
		return note{}
	}
	return n
}

func (f *Fetcher) writeNote(dir string, n note) error {
	name := f.Dir.InputsNote(dir)
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(name+".new", codec.MustMarshal(n), 0o600); err != nil {
		return err
	}
	if err := fsync.Path(name + ".new"); err != nil {
		return err
	}
	if err := os.Rename(name+".new", name); err != nil {
		return err
	}
	return fsync.Path(filepath.Dir(name))
}

// HasInputs reports whether a replica's directory may hold the inputs of some version.
func (f *Fetcher) HasInputs(dir string) bool {
	_, err := os.Lstat(f.Dir.InputsNote(dir))
	return err == nil
}

func (t *transfer) installed(dir string, n note) bool {
	return n.Inputs == t.identity() && n.Directory == directoryID(dir)
}

// Prefetch caches what Install will need for a replica's directory, and keeps it until then or until Release.
// It changes nothing in the directory, and asks the store for nothing if that is up to date.
func (f *Fetcher) Prefetch(ctx context.Context, r Request, dir string) error {
	return f.transfer(ctx, r, func(t *transfer, ctx context.Context) error {
		old := t.readNote(dir)
		if t.installed(dir, old) {
			return nil
		}
		t.verify = true
		t.chunks = t.cache.Hold()
		err := t.prefetch(ctx, old)
		if err != nil {
			t.chunks.Release()
			return err
		}
		t.keep(t.Key, t.chunks)
		return nil
	})
}

func (t *transfer) prefetch(ctx context.Context, old note) error {
	p, err := t.load(ctx)
	if err != nil {
		return err
	}
	p = p.filter(func(it *item) bool { return old.Paths[it.Path] != it.version() })
	done, err := t.reserve(p)
	if err != nil {
		return err
	}
	defer done()
	if t.bypass {
		return nil
	}
	chunks := p.chunks()
	progress := meter{report: t.Progress}
	for _, source := range chunks {
		progress.total += int64(source.size)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	for chunk, source := range chunks {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			_, err := t.getter(source.part)(ctx, chunk)
			progress.add(int64(source.size))
			return err
		})
	}
	return group.Wait()
}

// Install makes a replica's directory hold its inputs in place of the last ones, and leaves all else
// in it alone. Nothing may run there. A repeat completes what a crash cut short.
func (f *Fetcher) Install(ctx context.Context, r Request, dir string) error {
	err := f.transfer(ctx, r, func(t *transfer, ctx context.Context) error { return t.install(ctx, dir) })
	if err == nil {
		f.Release(r.Key)
	}
	return err
}

func (t *transfer) install(ctx context.Context, dir string) error {
	old := t.readNote(dir)
	if t.installed(dir, old) {
		return nil
	}
	p, err := t.load(ctx)
	if err != nil {
		return err
	}
	if err := t.Dir.MakeWorkDir(dir, t.User); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := update{root: root, old: old.Paths, wanted: p.listing()}
	if err := u.survey(); err != nil {
		return err
	}
	changed, err := u.changes(p)
	if err != nil {
		return err
	}
	done, err := t.reserve(changed)
	if err != nil {
		return err
	}
	defer done()

	if err := t.writeNote(dir, note{Paths: u.during(changed)}); err != nil {
		return err
	}
	if err := u.clearWay(changed); err != nil {
		return err
	}
	if err := t.write(ctx, dir, changed, writeOptions{}); err != nil {
		return err
	}
	if err := syncAll(root, changed); err != nil {
		return err
	}
	if len(t.parts) == 0 {
		return os.Remove(t.Dir.InputsNote(dir))
	}
	return t.writeNote(dir, note{Inputs: t.identity(), Directory: directoryID(dir), Paths: u.wanted})
}

// update takes a replica's directory from one listing to another.
type update struct {
	root        *os.Root
	old, wanted listing
	// found has what is now at the paths of both. It leaves out all that lies beyond a link.
	found map[string]fs.FileInfo
}

// survey fills in found, and opens read-only directories for writing.
func (u *update) survey() error {
	u.found = map[string]fs.FileInfo{}
	names := slices.AppendSeq(slices.Collect(maps.Keys(u.old)), maps.Keys(u.wanted))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if dir := path.Dir(name); dir != "." && (u.found[dir] == nil || !u.found[dir].IsDir()) {
			continue
		}
		info, err := u.root.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil && info.IsDir() && info.Mode()&0o700 != 0o700 {
			err = u.root.Chmod(name, info.Mode()|0o700)
		}
		if err != nil {
			return err
		}
		u.found[name] = info
	}
	return nil
}

// changes returns what is not as the last version left it, and the directories in which something changes.
func (u *update) changes(p plan) (plan, error) {
	changed := map[string]bool{}
	for name := range u.old {
		if _, stays := u.wanted[name]; !stays {
			changed[path.Dir(name)] = true
		}
	}
	for i := range p {
		e := &p[i].Entry
		if e.Mode.IsDir() && u.isOwnFile(e.Path) {
			return nil, inTheWay(e.Path)
		}
		if !u.unchanged(e) {
			changed[e.Path] = true
			changed[path.Dir(e.Path)] = true
		}
	}
	return p.filter(func(it *item) bool { return changed[it.Path] }), nil
}

func (u *update) isOwnFile(name string) bool {
	old, wasInput := u.old[name]
	return u.found[name] != nil && u.found[name].Mode().IsRegular() && (!wasInput || old.Mode.IsDir())
}

func inTheWay(name string) error {
	return fmt.Errorf("the replica's own data is in the way at %q: move that, or give the input another name", name)
}

func (u *update) unchanged(e *files.Entry) bool {
	info := u.found[e.Path]
	switch {
	case info == nil || u.old[e.Path] != u.wanted[e.Path] || info.Mode() != e.Mode:
		return false
	case info.IsDir():
		// A read-only one must be closed again.
		return e.Mode&0o700 == 0o700
	}
	return info.Mode().IsRegular() && info.Size() == e.Size && info.ModTime().Equal(e.ModTime)
}

// during returns the listing that holds at any moment of the update.
func (u *update) during(changed plan) listing {
	both := listing{}
	for _, it := range changed {
		both[it.Path] = version{Mode: it.Mode}
	}
	for name, v := range u.old {
		if _, rewritten := both[name]; rewritten {
			v = version{Mode: v.Mode}
		}
		both[name] = v
	}
	return both
}

// clearWay removes the old inputs that have gone, and what is where the changed ones go.
func (u *update) clearWay(changed plan) error {
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.old))) {
		info := u.found[name]
		// Something of another type is the replica's own.
		if _, stays := u.wanted[name]; stays || info == nil || info.Mode().Type() != u.old[name].Mode.Type() {
			continue
		}
		if err := u.root.Remove(name); err != nil && !errors.Is(err, syscall.ENOTEMPTY) {
			return err
		}
	}
	for _, it := range changed {
		if info := u.found[it.Path]; info == nil || info.IsDir() && it.Mode.IsDir() {
			continue
		}
		err := u.root.Remove(it.Path)
		if errors.Is(err, syscall.ENOTEMPTY) {
			return inTheWay(it.Path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// syncAll makes what has been written safe from a power cut.
func syncAll(root *os.Root, written plan) error {
	var group errgroup.Group
	group.SetLimit(parallelSyncs)
	for _, it := range written {
		if it.Mode.Type() == fs.ModeSymlink {
			continue
		}
		group.Go(func() error {
			file, err := root.OpenFile(it.Path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
			if errors.Is(err, fs.ErrPermission) {
				return nil // The replica cannot read it either.
			}
			if err != nil {
				return err
			}
			return errors.Join(file.Sync(), file.Close())
		})
	}
	return errors.Join(group.Wait(), fsync.Path(root.Name()))
}
