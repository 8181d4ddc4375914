package files

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

const (
	// MaxEntries is the most files, directories and links in one tree.
	MaxEntries = 1_000_000
	// MaxBytes is the most content in one tree.
	MaxBytes = 100 << 30

	// maxPath is the longest path or link target, as on Linux.
	maxPath = 4095
	// maxNameBytes bounds all the paths and link targets of a tree together.
	maxNameBytes = 256 << 20
	// maxChunks is what a scan can produce: only the last chunk of a file is ever under minCut.
	maxChunks = MaxEntries + MaxBytes/minCut
)

// ErrTooLarge marks a tree that is over a limit.
var ErrTooLarge = errors.New("too large to send")

var errTooManyFiles = fmt.Errorf("%w: there are more than %d files", ErrTooLarge, MaxEntries)

// Tree is a set of files, without their contents. Treat it as read-only.
type Tree struct {
	// Manifest is the tree's address in the store.
	Manifest protocol.Digest
	// Entries are in order of path. Every directory has one, except the top.
	Entries []Entry
	// Chunks hold the contents of the files, joined in the order of Entries.
	Chunks []Chunk
}

// Entry is a regular file, a directory or a symbolic link.
type Entry struct {
	// Path is relative and clean, and has slashes. It need not be UTF-8.
	Path string
	// Mode has the permissions, and fs.ModeDir or fs.ModeSymlink. A link has no permissions.
	Mode fs.FileMode
	// ModTime is zero for a link.
	ModTime time.Time
	// Size is zero except for a regular file.
	Size int64
	// Target is where a link points.
	Target string

	// offset is where the content starts in the joined contents.
	offset int64
}

// Chunk is a stretch of a tree's joined contents.
type Chunk struct {
	Digest protocol.Digest
	Size   int

	offset int64
}

// Piece is the part of a file that lies in one chunk.
type Piece struct {
	Chunk protocol.Digest
	// Start and End are offsets in the chunk's content.
	Start, End int
	// Offset is where the piece goes in the file.
	Offset int64
}

// Size returns the bytes in all the tree's files.
func (t *Tree) Size() int64 {
	if len(t.Chunks) == 0 {
		return 0
	}
	last := t.Chunks[len(t.Chunks)-1]
	return last.offset + int64(last.Size)
}

// Find returns the entry with the path, or nil.
func (t *Tree) Find(name string) *Entry {
	i, found := slices.BinarySearchFunc(t.Entries, name, func(e Entry, name string) int { return strings.Compare(e.Path, name) })
	if !found {
		return nil
	}
	return &t.Entries[i]
}

// Pieces says where the content of one of the tree's entries is, in order.
func (t *Tree) Pieces(e *Entry) iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		i, found := slices.BinarySearchFunc(t.Chunks, e.offset, func(c Chunk, offset int64) int { return cmp.Compare(c.offset, offset) })
		if !found {
			i--
		}
		for done := int64(0); done < e.Size; i++ {
			chunk := t.Chunks[i]
			start := e.offset + done - chunk.offset
			end := min(int64(chunk.Size), start+e.Size-done)
			if !yield(Piece{Chunk: chunk.Digest, Start: int(start), End: int(end), Offset: done}) {
				return
			}
			done += end - start
		}
	}
}

// ContentDigest identifies the content of a regular file, in any tree: files with the same one have
// the same bytes. It is the digest of the file's pieces, so no manifest can lie about it, and no byte is
// hashed twice. An edit changes it for the few small files that share a chunk with the edited one.
func (t *Tree) ContentDigest(e *Entry) protocol.Digest {
	var pieces []byte
	for piece := range t.Pieces(e) {
		pieces = append(pieces, piece.Chunk...)
		pieces = binary.AppendUvarint(pieces, uint64(piece.Start))
		pieces = binary.AppendUvarint(pieces, uint64(piece.End))
	}
	return Sum(pieces)
}

// locate sets the offsets, and reports whether the chunks hold exactly the files' bytes.
func (t *Tree) locate() bool {
	var inFiles, inChunks int64
	for i := range t.Entries {
		t.Entries[i].offset = inFiles
		inFiles += t.Entries[i].Size
	}
	for i := range t.Chunks {
		t.Chunks[i].offset = inChunks
		inChunks += int64(t.Chunks[i].Size)
	}
	return inFiles == inChunks
}

// tally counts entries against a tree's limits.
type tally struct {
	entries, nameBytes int
	bytes              int64
}

func (t *tally) add(e *Entry) error {
	t.entries++
	t.nameBytes += len(e.Path) + len(e.Target)
	switch {
	case len(e.Path) > maxPath || len(e.Target) > maxPath:
		return fmt.Errorf("%w: the path %.80q... is over %d bytes long", ErrTooLarge, e.Path, maxPath)
	case t.entries > MaxEntries:
		return errTooManyFiles
	case t.nameBytes > maxNameBytes:
		return fmt.Errorf("%w: the paths alone take more than %d MiB", ErrTooLarge, maxNameBytes>>20)
	case e.Size > MaxBytes-t.bytes:
		return fmt.Errorf("%w: with %q, the files hold more than %d GiB", ErrTooLarge, e.Path, MaxBytes>>30)
	}
	t.bytes += e.Size
	return nil
}

// validPath is fs.ValidPath for names that need not be UTF-8, and without ".".
func validPath(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return false
		}
	}
	return !strings.Contains(name, "\x00")
}

// parents yields the directories above a clean relative path, nearest first, without ".".
func parents(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if !yield(dir) {
				return
			}
		}
	}
}
