package inputs

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/billet-sched/billet/internal/files"
)

// checkClashes refuses two inputs that give one path different contents, unless the later says where it goes.
func checkClashes(items []*item) error {
	for i, later := range items {
		if later.tree == nil || later.To != "" {
			continue
		}
		for _, earlier := range items[:i] {
			if earlier.tree == nil || later.isIn(earlier) {
				continue
			}
			name, err := firstClash(earlier, later)
			if err != nil {
				return err
			}
			if name != "" {
				return fmt.Errorf("the inputs %q and %q both have %q, and differ: send one to another place, "+
					`or say where the later goes ("." for the top) to let it replace the other`, earlier.Path, later.Path, name)
			}
		}
	}
	return nil
}

func (it *item) isIn(other *item) bool {
	return it.container != nil && (it.container == other || it.container.isIn(other))
}

// firstClash returns a path in the working directory that two inputs fill differently, or "".
func firstClash(a, b *item) (string, error) {
	if len(b.tree.source.Entries) < len(a.tree.source.Entries) {
		a, b = b, a
	}
	for dir := a.directory(); dir != "."; dir = path.Dir(dir) {
		if other := b.entryAt(dir); other != nil && !other.Mode.IsDir() {
			return dir, nil
		}
	}
	for i := range a.tree.source.Entries {
		e := &a.tree.source.Entries[i]
		name := path.Join(a.directory(), e.Path)
		other := b.entryAt(name)
		if other == nil {
			continue
		}
		if same, err := sameContent(a.tree.source, e, b.tree.source, other); !same {
			return name, err
		}
	}
	return "", nil
}

// entryAt returns what an input puts at a path of the working directory, or nil.
func (it *item) entryAt(name string) *files.Entry {
	if _, above := beneath(name, it.directory()); above || name == it.directory() {
		return &files.Entry{Mode: fs.ModeDir}
	}
	if relative, ok := beneath(it.directory(), name); ok {
		return it.tree.source.Find(relative)
	}
	return nil
}

func sameContent(a *files.Source, inA *files.Entry, b *files.Source, inB *files.Entry) (bool, error) {
	if inA.Mode.Type() != inB.Mode.Type() || inA.Size != inB.Size || inA.Target != inB.Target {
		return false, nil
	}
	if a.ContentDigest(inA) == b.ContentDigest(inB) {
		return true, nil
	}
	// Equal files may be packed with different neighbours.
	first, err := hashFile(a.LocalPath(inA))
	if err != nil {
		return false, err
	}
	second, err := hashFile(b.LocalPath(inB))
	return err == nil && first == second, err
}

func hashFile(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return string(hash.Sum(nil)), err
}
