package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

// A manifest is one chunk that names two lists of pages, each page a chunk of whole records.
// Numbers are varints, text follows its length, and a digest is 32 bytes.
//
//	manifest: magic, version, count, digests of the pages of entries, count, digests of the pages of chunks
//	entry:    path, kind, then permissions, seconds, nanoseconds and a file's size; or a link's target
//	chunk:    digest, size
//
// Where a page ends depends on its last record, so a change to one file changes few pages.
// A tree has exactly one encoding.
const (
	manifestMagic   = "billet-tree\n"
	manifestVersion = 1

	// A page has at least minPage records unless it is full or last, and about twice as many on average.
	minPage = 256
)

// The kinds of entry.
const (
	kindFile = iota
	kindDirectory
	kindLink
)

// encode returns the chunks of the tree's manifest. The last is the manifest itself.
func (t *Tree) encode() [][]byte {
	var entries, chunks pager
	var record []byte
	for i := range t.Entries {
		record = appendEntry(record[:0], &t.Entries[i])
		entries.add(record, t.Entries[i].Path)
	}
	for _, chunk := range t.Chunks {
		record = appendChunk(record[:0], chunk)
		chunks.add(record, string(chunk.Digest))
	}
	manifest := binary.AppendUvarint([]byte(manifestMagic), manifestVersion)
	for _, pages := range [][][]byte{entries.pages, chunks.pages} {
		manifest = binary.AppendUvarint(manifest, uint64(len(pages)))
		for _, page := range pages {
			manifest = appendDigest(manifest, Sum(page))
		}
	}
	return slices.Concat(entries.pages, chunks.pages, [][]byte{manifest})
}

// Digest identifies everything about the tree but its times.
func (t *Tree) Digest() protocol.Digest {
	hash := sha256.New()
	record := binary.AppendUvarint(nil, uint64(len(t.Entries)))
	hash.Write(record)
	for _, e := range t.Entries {
		e.ModTime = time.Time{}
		record = appendEntry(record[:0], &e)
		hash.Write(record)
	}
	for _, chunk := range t.Chunks {
		record = appendChunk(record[:0], chunk)
		hash.Write(record)
	}
	return protocol.Digest(hex.EncodeToString(hash.Sum(nil)))
}

// pager gathers records into pages.
type pager struct {
	pages [][]byte
	// records counts those of the last page, and is zero once that has ended.
	records int
}

func (p *pager) add(record []byte, key string) {
	if p.records == 0 || len(p.pages[len(p.pages)-1])+len(record) > MaxChunk {
		p.pages = append(p.pages, nil)
		p.records = 0
	}
	last := &p.pages[len(p.pages)-1]
	*last = append(*last, record...)
	p.records++
	if p.records >= minPage && crc32.ChecksumIEEE([]byte(key))%minPage == 0 {
		p.records = 0
	}
}

func appendEntry(b []byte, e *Entry) []byte {
	b = appendText(b, e.Path)
	switch e.Mode.Type() {
	case fs.ModeSymlink:
		return appendText(append(b, kindLink), e.Target)
	case fs.ModeDir:
		return appendAttributes(append(b, kindDirectory), e)
	default:
		return binary.AppendUvarint(appendAttributes(append(b, kindFile), e), uint64(e.Size))
	}
}

func appendAttributes(b []byte, e *Entry) []byte {
	b = binary.AppendUvarint(b, uint64(e.Mode.Perm()))
	b = binary.AppendUvarint(b, uint64(e.ModTime.Unix()))
	return binary.AppendUvarint(b, uint64(e.ModTime.Nanosecond()))
}

func appendChunk(b []byte, chunk Chunk) []byte {
	return binary.AppendUvarint(appendDigest(b, chunk.Digest), uint64(chunk.Size))
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func appendDigest(b []byte, digest protocol.Digest) []byte {
	// Every digest in a tree comes from Sum or from a reader, and so is hexadecimal.
	b, _ = hex.AppendDecode(b, []byte(digest))
	return b
}

// reader takes fields from a page. After the first fault it is empty, and returns zeros.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) fail() { *r = reader{failed: true} }

func (r *reader) number(limit uint64) uint64 {
	n, length := binary.Uvarint(r.rest)
	if length <= 0 || n > limit {
		r.fail()
		return 0
	}
	r.rest = r.rest[length:]
	return n
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) text() string { return string(r.bytes(r.number(maxPath))) }

func (r *reader) digest() protocol.Digest {
	return protocol.Digest(hex.EncodeToString(r.bytes(sha256.Size)))
}

func (r *reader) digests() []protocol.Digest {
	digests := make([]protocol.Digest, r.number(uint64(len(r.rest)/sha256.Size)))
	for i := range digests {
		digests[i] = r.digest()
	}
	return digests
}

func (r *reader) entry() Entry {
	e := Entry{Path: r.text()}
	kind := r.number(kindLink)
	if kind == kindLink {
		e.Mode = fs.ModeSymlink
		e.Target = r.text()
		return e
	}
	e.Mode = fs.FileMode(r.number(uint64(fs.ModePerm)))
	seconds := int64(r.number(1<<64 - 1))
	e.ModTime = time.Unix(seconds, int64(r.number(uint64(time.Second-1))))
	if kind == kindDirectory {
		e.Mode |= fs.ModeDir
	} else {
		e.Size = int64(r.number(MaxBytes))
	}
	return e
}

// Load reads a tree's manifest, and checks all of it.
func Load(ctx context.Context, manifest protocol.Digest, get Getter) (*Tree, error) {
	entryPages, chunkPages, err := loadPageLists(ctx, manifest, get)
	if err != nil {
		return nil, err
	}
	t := &Tree{Manifest: manifest}
	if t.Entries, err = loadEntries(ctx, entryPages, get); err != nil {
		return nil, err
	}
	if t.Chunks, err = loadChunks(ctx, chunkPages, get); err != nil {
		return nil, err
	}
	if !t.locate() {
		return nil, corrupt("the manifest's files and chunks differ in size")
	}
	encoded := t.encode()
	if Sum(encoded[len(encoded)-1]) != manifest {
		return nil, corrupt("the manifest is not in canonical form")
	}
	return t, nil
}

// ListChunks returns every chunk that a tree needs, each once, the manifest's own included. It reads
// about a ten-thousandth of the tree's size, and no names, so the tree may yet be one that Load refuses.
func ListChunks(ctx context.Context, manifest protocol.Digest, get Getter) ([]protocol.Digest, error) {
	entryPages, chunkPages, err := loadPageLists(ctx, manifest, get)
	if err != nil {
		return nil, err
	}
	chunks, err := loadChunks(ctx, chunkPages, get)
	if err != nil {
		return nil, err
	}
	all := slices.Concat([]protocol.Digest{manifest}, entryPages, chunkPages)
	for _, chunk := range chunks {
		all = append(all, chunk.Digest)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

func loadPageLists(ctx context.Context, manifest protocol.Digest, get Getter) (entries, chunks []protocol.Digest, err error) {
	content, err := get.content(ctx, nil, manifest)
	if err != nil {
		return nil, nil, err
	}
	content, ok := bytes.CutPrefix(content, []byte(manifestMagic))
	if !ok {
		return nil, nil, corrupt("chunk %.12s is not a manifest", manifest)
	}
	r := reader{rest: content}
	if version := r.number(1 << 16); version > manifestVersion {
		return nil, nil, fmt.Errorf("the files are stored in format %d, which needs a newer version of Billet", version)
	}
	entries = r.digests()
	chunks = r.digests()
	if r.failed || len(r.rest) > 0 {
		return nil, nil, corrupt("the manifest is malformed")
	}
	return entries, chunks, nil
}

// eachRecord calls read until it has taken every record of the pages, of which it gets a window at a time.
func eachRecord(ctx context.Context, pages []protocol.Digest, get Getter, read func(*reader) error) error {
	for batch := range slices.Chunk(pages, window) {
		contents := make([][]byte, len(batch))
		err := inParallel(ctx, window, len(batch), func(ctx context.Context, i int) (err error) {
			contents[i], err = get.content(ctx, nil, batch[i])
			return err
		})
		if err != nil {
			return err
		}
		for _, content := range contents {
			for r := (reader{rest: content}); len(r.rest) > 0; {
				err := read(&r)
				if r.failed {
					return corrupt("a page of the manifest is malformed")
				}
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func loadEntries(ctx context.Context, pages []protocol.Digest, get Getter) ([]Entry, error) {
	var entries []Entry
	var total tally
	directories := map[string]bool{".": true}
	err := eachRecord(ctx, pages, get, func(r *reader) error {
		e := r.entry()
		switch {
		case !validPath(e.Path):
			return corrupt("%q is not a path beneath a directory", e.Path)
		case len(entries) > 0 && e.Path <= entries[len(entries)-1].Path:
			return corrupt("%q is repeated or out of order", e.Path)
		case !directories[path.Dir(e.Path)]:
			return corrupt("%q is not in a directory", e.Path)
		case e.Mode.Type() == fs.ModeSymlink && (e.Target == "" || strings.Contains(e.Target, "\x00")):
			return corrupt("the link %q has no valid target", e.Path)
		}
		if e.Mode.IsDir() {
			directories[e.Path] = true
		}
		entries = append(entries, e)
		return total.add(&e)
	})
	return entries, err
}

func loadChunks(ctx context.Context, pages []protocol.Digest, get Getter) ([]Chunk, error) {
	var chunks []Chunk
	var size int64
	err := eachRecord(ctx, pages, get, func(r *reader) error {
		chunk := Chunk{Digest: r.digest(), Size: int(r.number(MaxChunk))}
		chunks = append(chunks, chunk)
		size += int64(chunk.Size)
		if chunk.Size == 0 {
			return corrupt("the manifest has an empty chunk")
		}
		if len(chunks) > maxChunks || size > MaxBytes {
			return fmt.Errorf("%w: the manifest has more than %d GiB, or too many chunks", ErrTooLarge, MaxBytes>>30)
		}
		return nil
	})
	return chunks, err
}
