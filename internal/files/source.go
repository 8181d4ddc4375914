package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
)

// maxScans bounds how often files that keep changing are scanned, and how often a tree is sent again.
const maxScans = 4

// errChanged means that a file is no longer what a scan found.
var errChanged = errors.New("it keeps changing while it is read")

// Source is a tree whose contents are in local files. It holds none of them in memory.
type Source struct {
	// Tree changes if Send has to scan again.
	Tree

	// open returns the directory that holds the files. The caller closes it.
	open func() (*os.Root, error)
	// list finds the entries.
	list func(*listing) error
	// label is put before the paths in errors.
	label string
	// origins has the local paths of the files that have another in the tree.
	origins map[string]string
	// pages are the manifest's chunks.
	pages [][]byte
}

// scan lists the files and hashes them, again if one vanishes or shrinks meanwhile.
func (s *Source) scan(ctx context.Context) (err error) {
	for range maxScans {
		err = s.scanOnce(ctx)
		if !errors.Is(err, errChanged) {
			break
		}
	}
	return err
}

func (s *Source) scanOnce(ctx context.Context) error {
	root, err := s.open()
	if err != nil {
		return err
	}
	defer root.Close()
	found := &listing{ctx: ctx, root: root, label: s.label, index: map[string]int{}, origins: map[string]string{}}
	if err := s.list(found); err != nil {
		return err
	}
	slices.SortFunc(found.entries, func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	s.origins = found.origins

	groups := packs(found.entries)
	chunks := make([][]Chunk, len(groups))
	helpers := make(chan struct{}, parallelism())
	err = inParallel(ctx, parallelism(), len(groups), func(ctx context.Context, i int) (err error) {
		chunks[i], err = s.hash(ctx, root, groups[i], newChunker(helpers))
		return err
	})
	if err != nil {
		return err
	}
	s.Tree = Tree{Entries: found.entries, Chunks: slices.Concat(chunks...)}
	s.locate()
	s.pages = s.encode()
	s.Manifest = Sum(s.pages[len(s.pages)-1])
	return nil
}

// hash reads a group of files, and returns their chunks.
func (s *Source) hash(ctx context.Context, root *os.Root, group []Entry, c *chunker) ([]Chunk, error) {
	at := cursor{root: root}
	defer at.close()
	for i := range group {
		e := &group[i]
		if e.Size == 0 {
			continue
		}
		file, info, err := at.openRegular(s.origin(e))
		if err != nil {
			return nil, s.readError(e, err)
		}
		// The file is taken as it is now, up to its present size, so a log that grows is no obstacle.
		*e = entryOf(e.Path, info)
		err = c.add(ctx, file, e.Size)
		file.Close()
		if err != nil {
			return nil, s.readError(e, err)
		}
	}
	return c.finish(), nil
}

// filesIn returns the entries from the first to the last that have bytes in the chunk.
func (s *Source) filesIn(chunk Chunk) []Entry {
	first := sort.Search(len(s.Entries), func(i int) bool { return s.Entries[i].offset+s.Entries[i].Size > chunk.offset })
	end := sort.Search(len(s.Entries), func(i int) bool { return s.Entries[i].offset >= chunk.offset+int64(chunk.Size) })
	return s.Entries[first:end]
}

// read reads a chunk's content again, into buffer. It does not check that the content is the same.
func (s *Source) read(root *os.Root, chunk Chunk, buffer []byte) ([]byte, error) {
	at := cursor{root: root}
	defer at.close()
	content := buffer[:chunk.Size]
	for _, e := range s.filesIn(chunk) {
		if e.Size == 0 {
			continue
		}
		file, _, err := at.openRegular(s.origin(&e))
		if err != nil {
			return nil, s.readError(&e, err)
		}
		start := max(e.offset, chunk.offset)
		end := min(e.offset+e.Size, chunk.offset+int64(chunk.Size))
		_, err = file.ReadAt(content[start-chunk.offset:end-chunk.offset], start-e.offset)
		file.Close()
		if err != nil {
			return nil, s.readError(&e, err)
		}
	}
	return content, nil
}

// changedError names the file that made a chunk differ from its digest.
func (s *Source) changedError(root *os.Root, chunk Chunk) error {
	entries := s.filesIn(chunk)
	changed := slices.IndexFunc(entries, func(e Entry) bool {
		info, err := root.Lstat(s.origin(&e))
		return e.Size > 0 && (err != nil || info.Size() != e.Size || !info.ModTime().Equal(e.ModTime))
	})
	return s.readError(&entries[max(changed, 0)], errChanged)
}

func (s *Source) origin(e *Entry) string {
	if origin, ok := s.origins[e.Path]; ok {
		return origin
	}
	return e.Path
}

// LocalPath returns where one of the tree's regular files was found.
func (s *Source) LocalPath(e *Entry) string { return filepath.Join(s.label, s.origin(e)) }

func (s *Source) readError(e *Entry, err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errChanged
	}
	return pathError("read", s.LocalPath(e), err)
}
