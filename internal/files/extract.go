package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// offersAtOnce is how many neighbouring entries one goroutine offers to Provide.
	offersAtOnce = 256
	// regularFile is the type of a mode that has none.
	regularFile fs.FileMode = 0
)

// Destination says what a directory may hold already, and so how a tree is written into it.
type Destination int

const (
	// InUse is a user's directory. Each file appears whole or not at all, and replaces a file or a link. Before
	// anything is written, a tree is refused that has a directory where there is something else, or the reverse.
	InUse Destination = iota
	// Empty is a new directory that nobody reads until Extract has succeeded. It is the fastest.
	Empty
	// Layered is like Empty, but holds earlier trees. Whatever is in an entry's way is removed.
	Layered
)

// ExtractOptions are the options of Extract.
type ExtractOptions struct {
	Into Destination
	// Owner, if set, is given what Extract creates.
	Owner *Owner
	// Provide, if set, is offered each regular file once its directory exists, from several goroutines at once.
	// If it returns true it has made the file as name in dir, or wants none, and the content is not fetched.
	Provide  func(e *Entry, dir *os.Root, name string) (bool, error)
	Progress Progress
}

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Extract writes the tree into root, never through a link. It gets each chunk that it needs once.
func (t *Tree) Extract(ctx context.Context, root *os.Root, get Getter, options ExtractOptions) (err error) {
	x := extraction{Tree: t, ExtractOptions: options, root: root, temporary: newTemporaryPrefix()}
	if err := x.clearWay(); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			x.removeUnfinished()
		}
	}()
	if err := x.makeDirectories(ctx); err != nil {
		return err
	}
	if err := x.chooseFiles(ctx); err != nil {
		return err
	}
	if err := x.writeFiles(ctx, get.paced()); err != nil {
		return err
	}
	// Links come after the files, so that none is followed even where a file system ignores case.
	if err := x.makeLinks(); err != nil {
		return err
	}
	return x.finishDirectories()
}

// extraction is the state of one call of Extract.
type extraction struct {
	*Tree
	ExtractOptions
	root *os.Root
	// temporary starts the names of unfinished files in a directory that is in use.
	temporary string
	// kept has the directories that were there before, and stay as they are.
	kept map[string]bool
	// files are those to write.
	files []*incoming
}

// incoming is a file that is being written.
type incoming struct {
	*Entry
	// partial is its name in its directory until it is whole.
	partial string
	// left counts the bytes that are not yet written.
	left atomic.Int64
	// writing makes the writers of a file wait here. They would spin on its lock in the kernel.
	writing sync.Mutex
}

// write is a piece of a file.
type write struct {
	Piece
	file *incoming
}

// clearWay deals with what is where the entries go. Directories come before their contents, so no link is followed.
func (x *extraction) clearWay() error {
	if x.Into == Empty {
		return nil
	}
	x.kept = map[string]bool{}
	existing := map[string]bool{".": true}
	at := cursor{root: x.root}
	defer at.close()
	for i := range x.Entries {
		e := &x.Entries[i]
		if !existing[path.Dir(e.Path)] {
			continue
		}
		isDirectory, err := x.clear(&at, e)
		if err != nil {
			return x.writeError(e, err)
		}
		if isDirectory {
			existing[e.Path] = true
		}
	}
	if x.Into == InUse {
		machine := machinePrefix()
		for dir := range existing {
			removeAbandoned(x.root, dir, machine)
		}
	}
	return nil
}

// clear makes way for one entry, and reports whether it is a directory that exists.
func (x *extraction) clear(at *cursor, e *Entry) (bool, error) {
	dir, name, err := at.seek(e.Path)
	if err != nil {
		return false, err
	}
	info, err := dir.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case info.IsDir() && e.Mode.IsDir():
		// A read-only directory that an earlier extraction made is opened for writing, and closed again at the end.
		readOnly := info.Mode()&0o700 != 0o700
		if x.Into == Layered || readOnly && info.Mode() == e.Mode {
			return true, dir.Chmod(name, info.Mode()|0o700)
		}
		x.kept[e.Path] = true
		return true, nil
	case x.Into == Layered:
		return false, dir.RemoveAll(name)
	case info.IsDir():
		return false, errors.New("a directory is in the way: move it, or fetch to another place")
	case e.Mode.IsDir() && info.Mode().Type() == fs.ModeSymlink:
		return false, errors.New("it is a link, and nothing is written through one: move it, or fetch to another place")
	case e.Mode.IsDir() || !storable(info):
		return false, errors.New("a file is in the way: move it, or fetch to another place")
	}
	return false, nil
}

// each calls do for the entries of one type, with the directory that holds the entry and its name there.
func (x *extraction) each(entries []Entry, kind fs.FileMode, do func(e *Entry, dir *os.Root, name string) error) error {
	at := cursor{root: x.root}
	defer at.close()
	for i := range entries {
		e := &entries[i]
		if e.Mode.Type() != kind {
			continue
		}
		dir, name, err := at.seek(e.Path)
		if err == nil {
			err = do(e, dir, name)
		}
		if err != nil {
			return x.writeError(e, err)
		}
	}
	return nil
}

func (x *extraction) makeDirectories(ctx context.Context) error {
	return x.each(x.Entries, fs.ModeDir, func(e *Entry, dir *os.Root, name string) error {
		err := dir.Mkdir(name, e.Mode.Perm()|0o700)
		if errors.Is(err, fs.ErrExist) {
			// Another fetch may have made it just now.
			if info, statErr := dir.Lstat(name); statErr == nil && info.IsDir() {
				return nil
			}
		}
		if err != nil {
			return err
		}
		return ctx.Err()
	})
}

// chooseFiles lists the files that Provide does not make.
func (x *extraction) chooseFiles(ctx context.Context) error {
	batches := slices.Collect(slices.Chunk(x.Entries, offersAtOnce))
	chosen := make([][]*incoming, len(batches))
	err := inParallel(ctx, parallelism(), len(batches), func(_ context.Context, i int) error {
		return x.each(batches[i], regularFile, func(e *Entry, dir *os.Root, name string) (err error) {
			provided := false
			if x.Provide != nil {
				provided, err = x.Provide(e, dir, name)
			}
			if !provided {
				chosen[i] = append(chosen[i], &incoming{Entry: e})
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	x.files = slices.Concat(chosen...)
	for i, file := range x.files {
		file.left.Store(file.Size)
		file.partial = path.Base(file.Path)
		if x.Into == InUse {
			file.partial = x.temporary + strconv.Itoa(i)
		}
	}
	return nil
}

func (x *extraction) writeFiles(ctx context.Context, get Getter) error {
	// Each batch is the pieces that come from one chunk. Empty files are a batch with no chunk.
	var batches [][]write
	index := map[protocol.Digest]int{}
	add := func(w write) {
		if _, ok := index[w.Chunk]; !ok {
			index[w.Chunk] = len(batches)
			batches = append(batches, nil)
		}
		batches[index[w.Chunk]] = append(batches[index[w.Chunk]], w)
	}
	written := meter{report: x.Progress}
	for _, file := range x.files {
		written.total += file.Size
		if file.Size == 0 {
			add(write{file: file})
		}
		for piece := range x.Pieces(file.Entry) {
			add(write{piece, file})
		}
	}
	written.add(0)
	return inParallel(ctx, window, len(batches), func(ctx context.Context, i int) error {
		return x.writeBatch(ctx, get, batches[i], &written)
	})
}

func (x *extraction) writeBatch(ctx context.Context, get Getter, batch []write, written *meter) (err error) {
	var content []byte
	if chunk := batch[0].Chunk; chunk != "" {
		buffer := buffers.Get().(*[MaxCompressed]byte)
		defer buffers.Put(buffer)
		if content, err = get.content(ctx, buffer[:0], chunk); err != nil {
			return err
		}
	}
	at := cursor{root: x.root}
	defer at.close()
	for _, w := range batch {
		if err := ctx.Err(); err != nil {
			return err
		}
		if w.End > len(content) {
			return corrupt("chunk %.12s is shorter than the manifest says", w.Chunk)
		}
		if err := x.writePiece(&at, w.file, w.Offset, content[w.Start:w.End]); err != nil {
			return x.writeError(w.file.Entry, err)
		}
		written.add(w.End - w.Start)
	}
	return nil
}

// writePiece writes part of a file, and finishes the file if no other part is left.
func (x *extraction) writePiece(at *cursor, f *incoming, offset int64, data []byte) error {
	dir, name, err := at.seek(f.Path)
	if err != nil {
		return err
	}
	// O_NONBLOCK only saves the system calls with which Go would try to set it.
	flags := os.O_WRONLY | os.O_CREATE | syscall.O_NONBLOCK
	if int64(len(data)) == f.Size {
		flags |= os.O_EXCL
	}
	file, err := dir.OpenFile(f.partial, flags, 0o600)
	if err != nil {
		return err
	}
	f.writing.Lock()
	_, err = file.WriteAt(data, offset)
	f.writing.Unlock()
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if f.left.Add(-int64(len(data))) > 0 {
		return nil
	}
	if err := x.setAttributes(f.Entry, dir, f.partial); err != nil || f.partial == name {
		return err
	}
	return dir.Rename(f.partial, name)
}

func (x *extraction) setAttributes(e *Entry, dir *os.Root, name string) error {
	if err := dir.Chmod(name, e.Mode.Perm()); err != nil {
		return err
	}
	if err := dir.Chtimes(name, e.ModTime, e.ModTime); err != nil {
		return err
	}
	return x.setOwner(dir, name)
}

func (x *extraction) setOwner(dir *os.Root, name string) error {
	if x.Owner == nil {
		return nil
	}
	return dir.Lchown(name, x.Owner.UID, x.Owner.GID)
}

func (x *extraction) makeLinks() error {
	return x.each(x.Entries, fs.ModeSymlink, func(e *Entry, dir *os.Root, name string) error {
		if x.Into != InUse {
			if err := dir.Symlink(e.Target, name); err != nil {
				return err
			}
			return x.setOwner(dir, name)
		}
		partial := x.temporary + "link"
		if err := dir.Symlink(e.Target, partial); err != nil {
			return err
		}
		if err := dir.Rename(partial, name); err != nil {
			_ = dir.Remove(partial)
			return err
		}
		return x.setOwner(dir, name)
	})
}

// finishDirectories goes from the bottom up, since a directory's mode may shut out its owner.
func (x *extraction) finishDirectories() error {
	var directories []Entry
	for _, e := range slices.Backward(x.Entries) {
		if e.Mode.IsDir() && !x.kept[e.Path] {
			directories = append(directories, e)
		}
	}
	return x.each(directories, fs.ModeDir, x.setAttributes)
}

// removeUnfinished removes the temporary files of an extraction that has failed.
func (x *extraction) removeUnfinished() {
	if x.Into != InUse {
		return
	}
	at := cursor{root: x.root}
	defer at.close()
	for _, file := range x.files {
		if dir, _, err := at.seek(file.Path); err == nil {
			_ = dir.Remove(file.partial)
		}
	}
}

func (x *extraction) writeError(e *Entry, err error) error {
	if x.Into == InUse {
		return pathError("write", path.Join(x.root.Name(), e.Path), err)
	}
	return pathError("write", e.Path, err)
}
