package inputs

import (
	"context"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/protocol"
)

// parallelParts is how many trees are read or written at once.
const parallelParts = 16

// part is one stored tree among the inputs. An array's outputs are a part for each of its tasks.
type part struct {
	manifest protocol.Digest
	// to is the directory that it goes in, and task the one whose outputs it is, if any.
	to, task string
	// tree is nil until it is loaded.
	tree *files.Tree
}

// resolve lists the parts of the inputs, in order.
func (t *transfer) resolve(ctx context.Context) error {
	for _, in := range t.Inputs {
		if in.Task == "" {
			t.parts = append(t.parts, &part{manifest: protocol.Digest(in.Manifest), to: path.Clean(in.To)})
			continue
		}
		outputs, err := t.Store.Outputs(ctx, t.Key, in.Task)
		if err != nil {
			return ofTask(in.Task, err)
		}
		// The directory is there even if nothing goes in it.
		t.parts = append(t.parts, &part{to: path.Clean(in.To), tree: new(files.Tree)})
		for _, o := range outputs {
			// A task that failed may have stored nothing, and after_failure lets its dependents run all the same.
			if o.Manifest != "" {
				t.parts = append(t.parts, &part{manifest: o.Manifest, to: path.Join(".", in.To, o.Dir), task: o.Task})
			}
		}
	}
	return nil
}

// identity is the same for transfers that put the same files in the same places, for the same owner.
func (t *transfer) identity() string {
	text := fmt.Appendf(nil, "%q", t.Owner)
	for _, p := range t.parts {
		text = fmt.Appendf(text, " %q %q", p.manifest, p.to)
	}
	return string(files.Sum(text))
}

// item is an entry of a part, with its path beneath the working directory.
type item struct {
	files.Entry
	// part is nil for a directory that is only on the way to one.
	part *part
}

// plan is what a directory is to hold, in order of path.
type plan []item

// load returns the plan of all the inputs.
func (t *transfer) load(ctx context.Context) (plan, error) {
	if t.loaded != nil {
		return t.loaded, nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	var entries atomic.Int64
	for _, p := range t.parts {
		group.Go(func() (err error) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if path.IsAbs(p.to) || strings.HasPrefix(p.to+"/", "../") {
				return fmt.Errorf("%q is not beneath the working directory", p.to)
			}
			if p.tree != nil {
				return nil
			}
			p.tree, err = files.Load(ctx, p.manifest, t.getter(p))
			if err == nil && entries.Add(int64(len(p.tree.Entries))) > files.MaxEntries {
				return fmt.Errorf("together they have more than %d files", files.MaxEntries)
			}
			return ofTask(p.task, err)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	t.loaded = merge(t.parts)
	return t.loaded, nil
}

// merge lays each part over those before it. Directories are joined, and anything else replaces what was there.
func merge(parts []*part) plan {
	type placed struct {
		item
		order int
	}
	byPath := map[string]placed{}
	// replaced has, for each directory that was replaced, the part that did so last.
	replaced := map[string]int{}
	gone := func(p placed) bool {
		for dir := range parents(p.Path) {
			if replaced[dir] > p.order {
				return true
			}
		}
		return false
	}
	now := time.Now()
	for order, p := range parts {
		for dir := range parents(p.to + "/.") {
			if old := byPath[dir]; !old.Mode.IsDir() || gone(old) {
				byPath[dir] = placed{item{Entry: files.Entry{Path: dir, Mode: fs.ModeDir | 0o755, ModTime: now}}, order}
			}
		}
		for _, e := range p.tree.Entries {
			if p.to != "." {
				e.Path = p.to + "/" + e.Path
			}
			if !e.Mode.IsDir() && byPath[e.Path].Mode.IsDir() {
				replaced[e.Path] = order
			}
			byPath[e.Path] = placed{item{e, p}, order}
		}
	}
	merged := make(plan, 0, len(byPath))
	for _, name := range slices.Sorted(maps.Keys(byPath)) {
		if p := byPath[name]; len(replaced) == 0 || !gone(p) {
			merged = append(merged, p.item)
		}
	}
	return merged
}

// parents yields the directories above a relative path, nearest first, without ".".
func parents(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := path.Dir(name); dir != "." && yield(dir); {
			dir = path.Dir(dir)
		}
	}
}

// size returns about what the plan takes on a disk.
func (p plan) size() (size diskspace.Amount) {
	for i := range p {
		size = size.Plus(sizeOfFile(p[i].Size))
	}
	return size
}

// version is equal for items at one path only if they are the same in every way.
type version struct {
	Mode    fs.FileMode `json:"mode"`
	ModTime int64       `json:"time,omitempty"`
	// Content is a file's digest, or a link's target.
	Content string `json:"content,omitempty"`
}

func (it *item) version() version {
	switch {
	case it.part == nil:
		return version{Mode: it.Mode}
	case it.Mode.IsRegular():
		return version{it.Mode, it.ModTime.UnixNano(), string(it.part.tree.ContentDigest(&it.Entry))}
	}
	return version{it.Mode, it.ModTime.UnixNano(), it.Target}
}

// listing says what a directory was given, by path.
type listing map[string]version

func (p plan) listing() listing {
	l := make(listing, len(p))
	for i := range p {
		l[p[i].Path] = p[i].version()
	}
	return l
}

// filter returns the items that keep accepts.
func (p plan) filter(keep func(*item) bool) (kept plan) {
	for i := range p {
		if keep(&p[i]) {
			kept = append(kept, p[i])
		}
	}
	return kept
}

// trees returns the plan's files and links, as a tree for each part that has some.
func (p plan) trees() map[*part]*files.Tree {
	trees := map[*part]*files.Tree{}
	for _, it := range p {
		if it.Mode.IsDir() {
			continue
		}
		if trees[it.part] == nil {
			trees[it.part] = &files.Tree{Chunks: it.part.tree.Chunks}
		}
		trees[it.part].Entries = append(trees[it.part].Entries, it.Entry)
	}
	return trees
}

// chunks returns the chunks that hold the plan's files, each with a part that has it and its size.
func (p plan) chunks() map[protocol.Digest]chunkSource {
	chunks := map[protocol.Digest]chunkSource{}
	for i := range p {
		if it := &p[i]; it.Size > 0 {
			for piece := range it.part.tree.Pieces(&it.Entry) {
				chunks[piece.Chunk] = chunkSource{it.part, max(piece.End, chunks[piece.Chunk].size)}
			}
		}
	}
	return chunks
}

// chunkSource is where to get a chunk. Its size counts up to the last byte that is needed.
type chunkSource struct {
	part *part
	size int
}
