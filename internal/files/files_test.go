package files_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/files/filestest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// layout gives the contents of files by path. A path with a final slash is a directory, and "-> X" is a link.
type layout map[string]string

func (l layout) writeTo(t testing.TB, dir string) string {
	t.Helper()
	for name, content := range l {
		file := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(file), 0o755))
		target, isLink := strings.CutPrefix(content, "-> ")
		switch {
		case strings.HasSuffix(name, "/"):
			check(t, os.MkdirAll(file, 0o755))
		case isLink:
			check(t, os.Symlink(target, file))
		default:
			check(t, os.WriteFile(file, []byte(content), 0o644))
		}
	}
	return dir
}

func (l layout) write(t testing.TB) string { return l.writeTo(t, t.TempDir()) }

// walk calls visit for everything beneath dir.
func walk(t testing.TB, dir string, visit func(name string, info fs.FileInfo)) {
	t.Helper()
	check(t, filepath.Walk(dir, func(file string, info fs.FileInfo, err error) error {
		if err == nil && file != dir {
			visit(file[len(dir)+1:], info)
		}
		return err
	}))
}

// read returns a directory's layout, in which only empty directories are listed.
func read(t testing.TB, dir string) layout {
	t.Helper()
	l := layout{}
	walk(t, dir, func(name string, info fs.FileInfo) {
		delete(l, filepath.Dir(name)+"/")
		switch {
		case info.IsDir():
			l[name+"/"] = ""
		case info.Mode().Type() == fs.ModeSymlink:
			target, err := os.Readlink(filepath.Join(dir, name))
			check(t, err)
			l[name] = "-> " + target
		case info.Mode().IsRegular():
			content, err := os.ReadFile(filepath.Join(dir, name))
			check(t, err)
			l[name] = string(content)
		}
	})
	return l
}

func wantLayout(t testing.TB, dir string, want layout) {
	t.Helper()
	if diff := cmp.Diff(want, read(t, dir)); diff != "" {
		t.Errorf("files (-want +got):\n%.2000s", diff)
	}
}

func noise(seed byte, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

func openRoot(t testing.TB, dir string) *os.Root {
	t.Helper()
	root, err := os.OpenRoot(dir)
	check(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

func scan(t testing.TB, dir string) *files.Source {
	t.Helper()
	source, err := files.ScanDirectory(t.Context(), dir)
	check(t, err)
	return source
}

// stored sends a source to a new store, and loads it from there.
func stored(t testing.TB, source *files.Source) (*files.Tree, files.Getter) {
	t.Helper()
	store := new(filestest.Store)
	check(t, source.Send(t.Context(), store, nil))
	tree, err := files.Load(t.Context(), source.Manifest, store.Get)
	check(t, err)
	return tree, store.Get
}

// copied returns a new directory with what a source holds, by way of a store.
func copied(t testing.TB, source *files.Source) string {
	t.Helper()
	tree, get := stored(t, source)
	dir := t.TempDir()
	check(t, tree.Extract(t.Context(), openRoot(t, dir), get, files.ExtractOptions{}))
	return dir
}

func TestATreeArrivesAsItWas(t *testing.T) {
	want := layout{
		"a.txt": "one", "a/b/c": "two", "empty": "", "hollow/": "", "not utf-8 \xff/new\nline": "three", `back\slash`: "four",
		"link": "-> a/b", "outside": "-> /etc/passwd", "dangling": "-> nowhere",
		"big": noise(1, 3<<20), "zeros": string(make([]byte, 3<<20)), "exact": noise(2, files.MaxChunk), "sealed/file": "five",
	}
	from := want.write(t)
	check(t, os.Chmod(from+"/a.txt", 0o775|fs.ModeSetuid))
	check(t, os.Chmod(from+"/big", 0o400))
	check(t, os.Chmod(from+"/sealed", 0o555))
	check(t, os.Chtimes(from+"/a/b/c", time.Time{}, time.Unix(-1000, 5)))
	check(t, syscall.Mkfifo(from+"/fifo", 0o644))
	attributes := func(dir string) map[string]string {
		all := map[string]string{}
		walk(t, dir, func(name string, info fs.FileInfo) {
			if info.IsDir() || info.Mode().IsRegular() {
				all[name] = fmt.Sprint(info.Mode(), info.ModTime())
			}
		})
		return all
	}
	tree, get := stored(t, scan(t, from))
	check(t, os.Chmod(from+"/a.txt", 0o775))
	for _, into := range []files.Destination{files.InUse, files.Empty, files.Layered} {
		to := t.TempDir()
		check(t, tree.Extract(t.Context(), openRoot(t, to), get, files.ExtractOptions{Into: into}))
		wantLayout(t, to, want)
		if diff := cmp.Diff(attributes(from), attributes(to)); diff != "" {
			t.Errorf("modes and times (-want +got):\n%s", diff)
		}
		if into != files.Empty {
			check(t, tree.Extract(t.Context(), openRoot(t, to), get, files.ExtractOptions{Into: into}))
			wantLayout(t, to, want)
		}
		check(t, os.Chmod(to+"/sealed", 0o755))
	}
	check(t, os.Chmod(from+"/sealed", 0o755))
}

func TestAnEmptyTreeCanBeStored(t *testing.T) {
	wantLayout(t, copied(t, scan(t, t.TempDir())), layout{})
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

// BenchmarkScan and BenchmarkExtract move the sources of Go's standard library.
func BenchmarkScan(b *testing.B) {
	dir := goSources(b)
	for b.Loop() {
		b.SetBytes(scan(b, dir).Size())
	}
}

func BenchmarkExtract(b *testing.B) {
	tree, get := stored(b, scan(b, goSources(b)))
	b.SetBytes(tree.Size())
	for b.Loop() {
		check(b, tree.Extract(b.Context(), openRoot(b, b.TempDir()), get, files.ExtractOptions{Into: files.Empty}))
	}
}

func goSources(b *testing.B) string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	check(b, err)
	return filepath.Join(strings.TrimSpace(string(root)), "src")
}
