package files_test

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/files/filestest"
	"github.com/billet-sched/billet/internal/protocol"
)

// holding returns a store with the chunks, and the digest of the last.
func holding(t testing.TB, chunks ...[]byte) (protocol.Digest, files.Getter) {
	store := new(filestest.Store)
	for _, chunk := range chunks {
		check(t, store.Put(context.Background(), files.Sum(chunk), files.Compress(chunk)))
	}
	return files.Sum(chunks[len(chunks)-1]), store.Get
}

func manifestOf(entryPages ...[]byte) func(chunkPages ...[]byte) []byte {
	return func(chunkPages ...[]byte) []byte {
		manifest := []byte("billet-tree\n\x01")
		for _, pages := range [][][]byte{entryPages, chunkPages} {
			manifest = append(manifest, byte(len(pages)))
			for _, page := range pages {
				manifest, _ = hex.AppendDecode(manifest, []byte(files.Sum(page)))
			}
		}
		return manifest
	}
}

const sampleContent = "onetwo"

func sampleTree() *files.Tree {
	when := time.Unix(1_700_000_000, 5)
	return &files.Tree{
		Entries: []files.Entry{
			{Path: "a", Mode: fs.ModeDir | 0o755, ModTime: when},
			{Path: "a/b", Mode: 0o644, ModTime: when, Size: 3},
			{Path: "c", Mode: fs.ModeSymlink, Target: "../outside"},
			{Path: "d", Mode: 0o755, ModTime: when, Size: 3},
		},
		Chunks: []files.Chunk{{Digest: files.Sum([]byte(sampleContent)), Size: len(sampleContent)}},
	}
}

// Stored trees must open, and the same files must stay the same input, in every later version.
func TestTheFormatIsFixed(t *testing.T) {
	manifest, _ := holding(t, sampleTree().Encode()...)
	l := layout{"big": noise(0, 3<<20)}
	for i := range 100 {
		l[fmt.Sprint("f", i)] = noise(byte(i), 20<<10)
	}
	dir := l.write(t)
	for name := range l {
		check(t, os.Chmod(dir+"/"+name, 0o644))
	}
	got := fmt.Sprintf("%.16s %.16s", manifest, scan(t, dir).Digest())
	if want := "94cf7312bb43a68c 90e5b05179d60fe9"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestABadManifestIsRefused(t *testing.T) {
	file := func(name string) files.Entry { return files.Entry{Path: name} }
	link := func(name, target string) files.Entry {
		return files.Entry{Path: name, Mode: fs.ModeSymlink, Target: target}
	}
	for name, entries := range map[string][]files.Entry{
		"absolute":          {file("/etc")},
		"parent":            {file("..")},
		"through a parent":  {{Path: "a", Mode: fs.ModeDir}, file("a/../b")},
		"top":               {{Path: ".", Mode: fs.ModeDir}},
		"no name":           {file("")},
		"NUL":               {file("a\x00")},
		"long":              {file(strings.Repeat("a", 5000))},
		"repeated":          {link("a", "/"), file("a")},
		"out of order":      {file("b"), file("a")},
		"beneath a link":    {link("a", "/etc"), file("a/b")},
		"beneath a file":    {file("a"), file("a/b")},
		"beneath nothing":   {file("a/b")},
		"link to nothing":   {link("a", "")},
		"without a content": {{Path: "a", Size: 1}},
		"negative":          {{Path: "a", Size: -1}, {Path: "b", Size: 1}},
	} {
		manifest, get := holding(t, (&files.Tree{Entries: entries}).Encode()...)
		if _, err := files.Load(t.Context(), manifest, get); !errors.Is(err, files.ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	for message, page := range map[string]string{"malformed": "\x01a\x00\xed\x13\x00\x00\x00", "canonical": "\x81\x00a\x00\x00\x00\x00\x00"} {
		manifest, get := holding(t, []byte(page), manifestOf([]byte(page))())
		_, err := files.Load(t.Context(), manifest, get)
		wantError(t, err, message)
	}
	manifest, get := holding(t, []byte("billet-tree\n\x02"))
	_, err := files.Load(t.Context(), manifest, get)
	wantError(t, err, "newer version")
}

func TestASmallManifestCannotListTooMuch(t *testing.T) {
	page := (&files.Tree{Chunks: []files.Chunk{{Digest: files.Sum(nil), Size: files.MaxChunk}}}).Encode()[0]
	page = slices.Repeat(page, 10_000)
	manifest, get := holding(t, page, manifestOf()(slices.Repeat([][]byte{page}, 100)...))
	if _, err := files.ListChunks(t.Context(), manifest, get); !errors.Is(err, files.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestAChunkCannotExpandWithoutBound(t *testing.T) {
	full := make([]byte, files.MaxChunk)
	check(t, files.Verify(files.Sum(full), files.Compress(full)))
	double := slices.Repeat(full, 2)
	for _, compressed := range [][]byte{files.Compress(double), slices.Repeat(files.Compress(full), 2)} {
		if _, err := files.Expand(files.Sum(double), compressed); !errors.Is(err, files.ErrCorrupt) {
			t.Errorf("got %v", err)
		}
	}
}

// FuzzTree loads any pages, and extracts what loads. Nothing may change outside the directory.
func FuzzTree(f *testing.F) {
	sample := sampleTree().Encode()
	f.Add(sample[0], sample[1], false)
	f.Add(sample[0], sample[1], true)
	f.Fuzz(func(t *testing.T, entries, chunks []byte, layered bool) {
		if len(entries)+len(chunks) > files.MaxChunk {
			return
		}
		var chunkPages [][]byte
		if len(chunks) > 0 {
			chunkPages = append(chunkPages, chunks)
		}
		manifest, get := holding(t, []byte(sampleContent), entries, chunks, manifestOf(entries)(chunkPages...))
		_, listErr := files.ListChunks(t.Context(), manifest, get)
		tree, err := files.Load(t.Context(), manifest, get)
		if err != nil {
			return
		}
		check(t, listErr)
		dir := layout{"outside/b": "old", "in/a/b": "-> ../../outside/b", "in/b": "-> ../outside", "in/d": "-> ../outside/b"}.write(t)
		options := files.ExtractOptions{}
		if layered {
			options.Into = files.Layered
		}
		err = tree.Extract(t.Context(), openRoot(t, dir+"/in"), get, options)
		for _, e := range tree.Entries {
			if info, statErr := os.Lstat(dir + "/in/" + e.Path); err == nil && statErr == nil && info.Mode().Type() != e.Mode.Type() {
				t.Errorf("%q is %v, want %v", e.Path, info.Mode(), e.Mode)
			}
			if e.Mode.IsDir() && err == nil {
				_ = os.Chmod(dir+"/in/"+e.Path, 0o755)
			}
		}
		check(t, os.RemoveAll(dir+"/in"))
		wantLayout(t, dir, layout{"outside/b": "old"})
	})
}

func FuzzManifest(f *testing.F) {
	sample := sampleTree().Encode()
	f.Add(sample[2])
	f.Fuzz(func(t *testing.T, content []byte) {
		if len(content) > files.MaxChunk {
			return
		}
		manifest, get := holding(t, sample[0], sample[1], content)
		tree, err := files.Load(t.Context(), manifest, get)
		if err == nil && len(tree.Entries) > 0 && tree.Digest() != sampleTree().Digest() {
			t.Errorf("the sample's pages gave another tree: %v", tree)
		}
	})
}
