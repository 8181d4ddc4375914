// Package layer turns an image's tar archives into the lower directories of an overlay, and reads a stack of those.
// It trusts nothing in an archive.
package layer

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	archive "github.com/moby/go-archive"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

const (
	// maxName is the longest path that Linux takes.
	maxName = 4095
	// maxRemembered bounds the memory for one layer's entries. Each takes its name, and about this much more.
	maxRemembered = 128 << 20
	perFile       = 100
	perParent     = 400
	// maxWindow bounds the memory for zstd, as that program does by default.
	maxWindow = 128 << 20
	// blockSize is about what a file takes on disk beyond its length, and writeStep how much is written between two calls of Spend.
	blockSize = 4096
	writeStep = 1 << 20
)

// Options say how to unpack a layer.
type Options struct {
	// DiffID is the digest that the archive must have once it is decompressed.
	DiffID string
	IDs    Mapping
	// UsersOnly leaves out all that is unlikely to matter to LookUpUser.
	UsersOnly bool
	// Spend is told of all that is written or skipped, a little at a time. An error ends the unpacking.
	Spend func(diskspace.Amount) error
}

// Unpack makes the directory dir from an archive, which may be compressed with gzip or zstd.
// It leaves out devices and extended attributes. After an error, the caller removes dir.
func Unpack(blob io.Reader, dir string, o Options) error {
	plain, err := decompress(blob)
	if err != nil {
		return err
	}
	defer plain.Close()
	uid, gid := o.IDs.onHost(0, 0)
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755), os.Chown(dir, uid, gid)); err != nil {
		return err
	}

	// The library keeps every entry inside dir, whatever links it passes through. It is given only what the filter has built.
	filtered, sink := io.Pipe()
	unpacked := make(chan error, 1)
	go func() {
		err := archive.Unpack(filtered, dir, nil)
		_ = filtered.CloseWithError(err)
		unpacked <- err
	}()
	err = filterArchive(plain, sink, o)
	_ = sink.CloseWithError(err)
	if unpackErr := <-unpacked; err == nil {
		err = unpackErr
	}
	if err != nil {
		return err
	}
	return convertWhiteouts(dir, false)
}

func decompress(blob io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(blob, 64<<10)
	magic, _ := buffered.Peek(4)
	skippable := len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case string(magic) == "\x28\xb5\x2f\xfd" || skippable:
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// filter copies an archive with the owners mapped, and without what a layer must not have.
type filter struct {
	Options
	out    *tar.Writer
	buffer []byte
	// parents has the directories and symbolic links so far.
	parents map[string]bool
	// leaves says which entries so far are not directories. Its keys are hashes of their paths, to save memory.
	leaves     map[uint64]bool
	seed       maphash.Seed
	remembered int
}

func newFilter(sink io.Writer, o Options) *filter {
	return &filter{
		Options: o,
		out:     tar.NewWriter(sink),
		buffer:  make([]byte, 64<<10),
		parents: map[string]bool{".": true},
		leaves:  map[uint64]bool{},
		seed:    maphash.MakeSeed(),
	}
}

func filterArchive(plain io.Reader, sink io.Writer, o Options) error {
	hash := sha256.New()
	plain = io.TeeReader(plain, hash)
	buffered := bufio.NewWriterSize(sink, 64<<10)
	f := newFilter(buffered, o)
	entries := tar.NewReader(plain)
	for {
		header, err := entries.Next()
		if err == io.EOF {
			break
		}
		if err != nil {
			return err
		}
		if err := f.copyEntry(header, entries); err != nil {
			return err
		}
	}
	// The digest covers the padding after the last entry.
	if err := f.copyContent(io.Discard, plain); err != nil {
		return err
	}
	if digest := fmt.Sprintf("sha256:%x", hash.Sum(nil)); digest != o.DiffID {
		return fmt.Errorf("its content does not match the diff id %s", o.DiffID)
	}
	return errors.Join(f.out.Flush(), buffered.Flush())
}

func (f *filter) copyEntry(in *tar.Header, content io.Reader) error {
	name := path.Clean(strings.TrimLeft(in.Name, "/"))
	switch {
	case len(name) > maxName || len(in.Linkname) > maxName:
		return fmt.Errorf("it has a path of more than %d bytes", maxName)
	case !filepath.IsLocal(name):
		return fmt.Errorf("its entry %.200q lies outside the image", in.Name)
	}
	out := &tar.Header{Typeflag: in.Typeflag, Name: name, Mode: in.Mode & 0o7777, ModTime: in.ModTime, Uid: in.Uid, Gid: in.Gid}
	keep := name != "." && !f.deletesNothing(name) && (!f.UsersOnly || mattersToUsers(out))
	switch in.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		out.Typeflag = tar.TypeReg
		out.Size = in.Size
	case tar.TypeLink, tar.TypeSymlink:
		out.Linkname = in.Linkname
	case tar.TypeDir, tar.TypeFifo:
	default:
		keep = false
	}
	if !keep {
		return f.copyContent(io.Discard, content)
	}
	if err := f.addParent(path.Dir(name), in); err != nil {
		return err
	}
	if err := f.writeHeader(out); err != nil {
		return err
	}
	return f.copyContent(f.out, content)
}

// deletesNothing reports whether an entry is a whiteout in a directory that this layer has replaced with a file or a link.
// To unpack it would turn the file into a directory, or delete something where the link leads.
func (f *filter) deletesNothing(name string) bool {
	if !strings.HasPrefix(path.Base(name), archive.WhiteoutPrefix) {
		return false
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if f.leaves[maphash.String(f.seed, dir)] {
			return true
		}
	}
	return false
}

// addParent writes the directories that an archive only implies. They belong to the image's root.
func (f *filter) addParent(name string, child *tar.Header) error {
	if f.parents[name] {
		return nil
	}
	if err := f.addParent(path.Dir(name), child); err != nil {
		return err
	}
	return f.writeHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: archive.ImpliedDirectoryMode, ModTime: child.ModTime})
}

func (f *filter) writeHeader(h *tar.Header) error {
	f.leaves[maphash.String(f.seed, h.Name)] = h.Typeflag != tar.TypeDir
	if h.Typeflag == tar.TypeDir || h.Typeflag == tar.TypeSymlink {
		f.parents[h.Name] = true
		f.remembered += len(h.Name) + perParent
	} else {
		f.remembered += len(path.Base(h.Name)) + perFile
	}
	if f.remembered > maxRemembered {
		return errors.New("it has too many entries: a layer has room for about a million files, or 250,000 directories and links")
	}
	if err := f.Spend(diskspace.Amount{Bytes: blockSize, Inodes: 1}); err != nil {
		return err
	}
	h.Uid, h.Gid = f.IDs.onHost(h.Uid, h.Gid)
	if f.IDs.single() {
		// One user stands in for all the image's, and unpacks it without root's powers.
		h.Mode |= 0o600
		if h.Typeflag == tar.TypeDir {
			h.Mode |= 0o700
		}
	}
	// Otherwise the time would be rounded, and a Python module would no longer match its compiled form.
	h.Format = tar.FormatPAX
	return f.out.WriteHeader(h)
}

func (f *filter) copyContent(to io.Writer, from io.Reader) error {
	for {
		n, err := io.CopyBuffer(to, io.LimitReader(from, writeStep), f.buffer)
		if err != nil {
			return err
		}
		// Even an empty entry counts, so that no archive is endless.
		if err := f.Spend(diskspace.Amount{Bytes: max(n, 512)}); err != nil || n < writeStep {
			return err
		}
	}
}
