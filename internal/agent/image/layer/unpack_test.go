package layer

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/overlay"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
	. "github.com/billet-sched/billet/tests/registry" //nolint:staticcheck // The layers below would be hard to read otherwise.
)

func unpackArchive(archive []byte, dir string, usersOnly bool) error {
	return Unpack(bytes.NewReader(archive), dir, Options{
		DiffID:    fmt.Sprintf("sha256:%x", sha256.Sum256(archive)),
		IDs:       AccountOf(nil).Map(0, 0),
		UsersOnly: usersOnly,
		Spend:     func(diskspace.Amount) error { return nil },
	})
}

// stack takes the lowest layer first, and returns the topmost first.
func stack(t *testing.T, usersOnly bool, layers ...Layer) (dirs []string) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has overlays")
	}
	for _, layer := range slices.Backward(layers) {
		dir := filepath.Join(t.TempDir(), "layer")
		expect.NoError(t, unpackArchive(layer.Archive(t), dir, usersOnly))
		dirs = append(dirs, dir)
	}
	return Visible(dirs)
}

func special(kind byte, name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o777}}
}

func list(t *testing.T, dir string) (names []string) {
	t.Helper()
	expect.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names[1:]
}

func TestNothingIsWrittenOutside(t *testing.T) {
	top := t.TempDir()
	outside := filepath.Join(top, "outside")
	victim := filepath.Join(outside, "victim")
	expect.NoError(t, os.Mkdir(outside, 0o700))
	expect.NoError(t, os.WriteFile(victim, []byte("mine"), 0o600))
	describe := func() string {
		text, _ := os.ReadFile(victim)
		description := fmt.Sprint(list(t, outside), string(text), isOpaque(outside))
		for _, path := range []string{outside, victim} {
			info, err := os.Lstat(path)
			expect.NoError(t, err)
			stat := info.Sys().(*syscall.Stat_t)
			description += fmt.Sprint(info.Mode(), info.ModTime(), stat.Uid, stat.Nlink)
		}
		return description
	}
	before := describe()

	// Each way to name the directory outside is tried with each thing to do there.
	for way, lead := range map[string]struct {
		entries Layer
		path    string
	}{
		"dots":          {nil, "../outside"},
		"later dots":    {Layer{Dir("a")}, "a/../../outside"},
		"rooted dots":   {nil, "/../outside"},
		"absolute":      {nil, outside},
		"relative link": {Layer{Symlink("l", "../outside")}, "l"},
		"absolute link": {Layer{Symlink("l", outside)}, "l"},
		"link to root":  {Layer{Symlink("l", "/")}, "l" + outside},
		"two links":     {Layer{Dir("a"), Symlink("a/up", ".."), Symlink("l", "a/up/../outside")}, "l"},
		"replaced":      {Layer{Dir("l"), File("l/f", ""), Symlink("l", outside)}, "l"},
		"linked link":   {Layer{Dir("a"), Symlink("a/s", "../outside"), special(tar.TypeLink, "l", "a/s")}, "l"},
	} {
		p := lead.path
		for act, entries := range map[string]Layer{
			"create":            {File(p+"/new", "x")},
			"create below":      {File(p+"/new/new", "x")},
			"overwrite":         {File(p+"/victim", "x")},
			"chmod":             {Dir(p).With(7, 7, 0o777)},
			"hard link":         {special(tar.TypeLink, "h", p+"/victim").With(7, 7, 0o777)},
			"write to link":     {Symlink("v", p+"/victim"), File("v", "x")},
			"hard link to link": {Symlink("v", p+"/victim").With(7, 7, 0o777), special(tar.TypeLink, "h", "v").With(7, 7, 0o777)},
			"delete":            {File(p+"/.wh.victim", "")},
			"make opaque":       {File(p+"/.wh..wh..opq", "")},
			"opaque, then link": {File("o/.wh..wh..opq", ""), Symlink("o", p)},
			"delete a link":     {Symlink("o", p), File(".wh.o", "")},
			"delete the parent": {File(".wh...", "")},
			"fifo":              {special(tar.TypeFifo, p+"/new", "")},
		} {
			dir := filepath.Join(top, "layer")
			err := unpackArchive(slices.Concat(lead.entries, entries).Archive(t), dir, false)
			expect.NoError(t, os.RemoveAll(dir))
			if after := describe(); after != before || len(list(t, top)) != 2 {
				t.Fatalf("%s, %s (%v): %s became %s, among %q", way, act, err, before, after, list(t, top))
			}
		}
	}
}

// Opening a FIFO would wait for ever.
func TestFIFOIsNeverOpened(t *testing.T) {
	fifo := special(tar.TypeFifo, "etc/passwd", "")
	for _, entry := range []Entry{File("s/x", ""), Dir("s/x"), Symlink("s/x", "y"), special(tar.TypeFifo, "s/x", ""), special(tar.TypeLink, "h", "s/x")} {
		if unpackArchive(Layer{fifo, Symlink("s", "etc/passwd"), entry}.Archive(t), t.TempDir()+"/layer", false) == nil {
			t.Errorf("%+v was made in a FIFO", entry.Header)
		}
	}
	_, err := LookUpUser(stack(t, false, Layer{fifo}), "")
	expect.NoError(t, err)
}

func TestKeepsFilesButNoDevicesOrAttributes(t *testing.T) {
	marked := Dir("marked")
	marked.PAXRecords = map[string]string{}
	for _, name := range []string{"trusted.overlay.opaque", "user.overlay.opaque", "trusted.overlay.redirect", "user.overlay.metacopy"} {
		marked.PAXRecords["SCHILY.xattr."+name] = "y"
	}
	disk := special(tar.TypeBlock, "disk", "")
	disk.Devmajor = 240
	program := File("./usr/bin/program", "code").With(0, 0, 0o4711)
	program.ModTime = time.Unix(1e9, 7e8)
	program.Format = tar.FormatPAX
	second := program
	second.Typeflag, second.Name, second.Linkname, second.Body = tar.TypeLink, "/usr/bin/second", "/usr/bin/program", ""
	dir := stack(t, false, Layer{
		Dir("."), marked, disk, special(tar.TypeChar, "whiteout", ""),
		Dir("usr/bin").With(0, 0, 0o555), program, second, Symlink("bin", "/usr/bin"), File("bin/third", ""),
	})[0]
	want := []string{"bin", "marked", "usr", "usr/bin", "usr/bin/program", "usr/bin/second", "usr/bin/third"}
	if diff := cmp.Diff(want, list(t, dir)); diff != "" {
		t.Error(diff)
	}
	names := make([]byte, 1000)
	if n, _ := unix.Listxattr(filepath.Join(dir, "marked"), names); strings.Contains(string(names[:max(n, 0)]), "overlay") {
		t.Errorf("attributes: %q", names[:n])
	}
	info, err := os.Stat(filepath.Join(dir, "usr/bin/second"))
	expect.NoError(t, err)
	if info.Mode() != fs.ModeSetuid|0o711 || !info.ModTime().Equal(program.ModTime) || info.Size() != 4 {
		t.Errorf("got %v", info)
	}
}

var deletions = []Layer{
	{File("gone", ""), File("tree/gone", ""), File("opaque/gone", ""), File("opaque/sub/gone", ""), File("again/gone", ""), File("kept/old", "")},
	{
		File(".wh.gone", ""), File(".wh.tree", ""), Dir(".wh..wh.plnk"),
		File("opaque/new", ""), File("opaque/.wh..wh..opq", ""), File("opaque/.wh.gone", ""), Dir("opaque/sub"),
		File("again/new", ""), File(".wh.again", ""),
		File("kept/new", ""), File("kept/.wh.new", ""),
	},
}

func TestKernelSeesTheDeletions(t *testing.T) {
	need.Root(t)
	top, err := overlay.Open(overlay.Layers{Lower: stack(t, false, deletions...)})
	if err != nil {
		need.Lacks(t, "overlays: "+err.Error())
	}
	defer top.Close()
	want := []string{"again", "again/new", "kept", "kept/new", "kept/old", "opaque", "opaque/new", "opaque/sub"}
	if diff := cmp.Diff(want, list(t, fmt.Sprint("/proc/self/fd/", top.Fd()))); diff != "" {
		t.Error(diff)
	}
	if got := stack(t, false, deletions[0], Layer{File(".wh..wh..opq", "")}, Layer{File("top", "")}); len(got) != 2 {
		t.Errorf("%d layers show with an opaque root in the second", len(got))
	}
}

// Where a link or a file has replaced a directory, umoci also lists what that directory held as deleted.
func TestDeletionsInAReplacedDirectory(t *testing.T) {
	dir := stack(t, false, Layer{
		File("file", "kept"), File("file.conf", ""), File("file/.wh.old", ""),
		Symlink("link", "target"), File("link/.wh.old", ""), File("link/sub/.wh.old", ""), Dir("target"),
	})[0]
	if diff := cmp.Diff([]string{"file", "file.conf", "link", "target"}, list(t, dir)); diff != "" {
		t.Error(diff)
	}
	if text, err := os.ReadFile(filepath.Join(dir, "file")); string(text) != "kept" {
		t.Errorf("got %q and %v", text, err)
	}
}

func TestLookUpUser(t *testing.T) {
	table := func(name string, uid int) Entry { return File(name, fmt.Sprintf("app:x:%d:1:::\n", uid)) }
	base := Layer{table("etc/passwd", 1)}
	hostTable := filepath.Join(t.TempDir(), "passwd")
	expect.NoError(t, os.WriteFile(hostTable, []byte(table("", 9).Body), 0o600))
	const unknown = 0
	for name, c := range map[string]struct {
		top Layer
		uid int
	}{
		"below":          {Layer{File("etc/other", "")}, 1},
		"replaced":       {Layer{table("etc/passwd", 2)}, 2},
		"linked":         {Layer{Symlink("etc/passwd", "../../a/./../a/passwd"), table("a/passwd", 3)}, 3},
		"linked etc":     {Layer{Symlink("etc", "/usr/etc/"), table("usr/etc/passwd", 4)}, 4},
		"deleted":        {Layer{File("etc/.wh.passwd", "")}, unknown},
		"deleted etc":    {Layer{File(".wh.etc", "")}, unknown},
		"opaque etc":     {Layer{File("etc/.wh..wh..opq", "")}, unknown},
		"etc is a file":  {Layer{File("etc", "")}, unknown},
		"loop":           {Layer{Symlink("etc/passwd", "passwd")}, unknown},
		"the host's":     {Layer{Symlink("etc/passwd", hostTable)}, unknown},
		"up to the host": {Layer{Symlink("etc", strings.Repeat("../", 30)+filepath.Dir(hostTable))}, unknown},
		"huge":           {Layer{File("etc/passwd", table("", 5).Body+strings.Repeat("\n", maxTable))}, unknown},
		"negative":       {Layer{table("etc/passwd", -1)}, unknown},
	} {
		for _, usersOnly := range []bool{false, true} {
			user, err := LookUpUser(stack(t, usersOnly, base, c.top), "app")
			if user.UID != c.uid || (err != nil) != (c.uid == unknown) {
				t.Errorf("%s: got %+v and %v, want %d", name, user, err, c.uid)
			}
		}
	}
}

func TestSpendStopsAnArchive(t *testing.T) {
	enough := errors.New("enough")
	large := strings.Repeat("\x00", 8<<20)
	for name, archive := range map[string][]byte{
		"file":        Layer{File("large", large)}.Archive(t),
		"padding":     []byte(large),
		"directories": Layer{File(strings.Repeat("d/", 1500)+"f", "")}.Archive(t),
	} {
		var spent diskspace.Amount
		dir := t.TempDir() + "/layer"
		err := Unpack(bytes.NewReader(archive), dir, Options{IDs: AccountOf(nil).Map(0, 0), Spend: func(a diskspace.Amount) error {
			spent = spent.Plus(a)
			if spent.Bytes > 1<<19 {
				return enough
			}
			return nil
		}})
		if used, _ := diskspace.Used(dir, time.Time{}); !errors.Is(err, enough) || used.Bytes > 2<<20 {
			t.Errorf("%s: got %v after %+v", name, err, used)
		}
	}
}

func TestTooManyEntries(t *testing.T) {
	for name, layer := range map[string]Layer{"files": slices.Repeat(Layer{File("f", "")}, 20), "directories": {File("a/b/c/d/f", "")}} {
		f := newFilter(io.Discard, Options{IDs: AccountOf(nil).Map(0, 0), Spend: func(diskspace.Amount) error { return nil }})
		f.remembered = maxRemembered - 1000
		var err error
		for _, entry := range layer {
			err = f.copyEntry(&entry.Header, strings.NewReader(""))
		}
		if err == nil || !strings.Contains(err.Error(), "too many entries") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAsOrdinaryUser(t *testing.T) {
	need.Root(t)
	// The directories in which go test builds are root's alone.
	cmd := exec.Command("/proc/self/exe", "-test.run=Outside|FIFO|KeepsFiles|LookUpUser")
	cmd.Dir = "/"
	cmd.Env = []string{"TMPDIR=/tmp"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
