package inputs

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/billet-sched/billet/internal/agent/cache"
	"github.com/billet-sched/billet/internal/files"
)

// stageCopy writes the inputs into a working directory. Where the file system has reflinks,
// it clones them from a base, so that they take neither time nor room.
func (t *transfer) stageCopy(ctx context.Context, work string) error {
	p, err := t.load(ctx)
	if err != nil {
		return err
	}
	if costOf(p) >= minLayerCost {
		if err := t.noteCopies(p); err != nil {
			return err
		}
		if t.canClone() {
			return t.stageClones(ctx, work, p)
		}
	}
	done, err := t.reserve(p)
	if err != nil {
		return err
	}
	defer done()
	return t.write(ctx, work, p, writeOptions{})
}

func (t *transfer) stageClones(ctx context.Context, work string, p plan) error {
	hold := t.cache.Hold()
	defer hold.Release()
	wanted := p.listing()
	name := t.layerName()
	has := wanted
	b, d := t.closestBase(p, wanted, hold)
	if b != nil {
		name = b.name
		has = b.listing
	}
	layer, err := hold.Get(ctx, name, func() (cache.Item, error) { return t.writeBase(ctx, p, wanted) })
	if err != nil {
		return err
	}
	done, err := t.reserve(d.changed)
	if err != nil {
		return err
	}
	defer done()
	provide := func(e *files.Entry, dir *os.Root, name string) (bool, error) {
		// A file that cannot be cloned is written instead.
		if has[e.Path] != wanted[e.Path] || clone(filepath.Join(layer.Path, e.Path), dir, name) != nil {
			return false, nil
		}
		err := errors.Join(dir.Chmod(name, e.Mode.Perm()), dir.Chtimes(name, e.ModTime, e.ModTime))
		if err == nil && t.User != nil {
			err = dir.Lchown(name, t.User.UID, t.User.GID)
		}
		return true, err
	}
	return t.write(ctx, work, p, writeOptions{provide: provide})
}

// probeClone reports whether a file in the cache can be cloned into an attempt's directory.
func (f *Fetcher) probeClone() bool {
	dir, err := f.newDirectory(layersDir)
	if err != nil {
		return false
	}
	defer f.remove(dir)
	staging, err := os.OpenRoot(f.Dir.Staging())
	if err != nil {
		return false
	}
	defer staging.Close()
	const name = ".probe"
	original := filepath.Join(dir, name)
	return os.WriteFile(original, make([]byte, blockSize), 0o600) == nil && clone(original, staging, name) == nil && staging.Remove(name) == nil
}
