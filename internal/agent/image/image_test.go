package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

// host is a Store with a registry to pull from.
type host struct {
	*Store
	t        testing.TB
	registry *registry.Registry
	stop     func()
	keys     atomic.Int32
}

func setup(t testing.TB, edits ...func(*Config)) *host {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux runs containers")
	}
	nothing := func(diskspace.Amount) {}
	cfg := Config{Dir: workdir.Layout(t.TempDir()), CacheSize: 1 << 30, FreeInputs: nothing, MakeRoom: nothing, Log: zerolog.New(t.Output())}
	for _, edit := range edits {
		edit(&cfg)
	}
	expect.NoError(t, cfg.Dir.Create())
	h := &host{t: t, registry: registry.Start(t)}
	h.start(cfg)
	return h
}

func (h *host) start(cfg Config, known ...string) {
	store := New(cfg, known)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { store.Run(ctx) })
	h.Store = store
	h.stop = func() {
		cancel()
		running.Wait()
		store.Close()
	}
	h.t.Cleanup(h.stop)
}

func (h *host) restart(known ...string) {
	h.stop()
	h.start(h.Config, known...)
}

// request has a new key.
func (h *host) request(image registry.Pushed) Request {
	return Request{Key: fmt.Sprint("key", h.keys.Add(1)), Owner: "ann", Image: image.Name, Digest: image.Digest}
}

func (h *host) as(owner, auth string, image registry.Pushed) Request {
	r := h.request(image)
	r.Owner, r.Auth = owner, auth
	return r
}

func (h *host) pull(r Request) *driver.Image {
	h.t.Helper()
	image, err := h.Pull(h.t.Context(), r)
	expect.NoError(h.t, err)
	return image
}

// fails wants a failure that is not the host's fault, and returns its text.
func (h *host) fails(r Request, want string) string {
	h.t.Helper()
	_, err := h.Pull(h.t.Context(), r)
	if _, hostFault := errors.AsType[syscall.Errno](err); err == nil || hostFault || !strings.Contains(err.Error(), want) {
		h.t.Fatalf("got %v (the host's fault: %t), want %q", err, hostFault, want)
	}
	return err.Error()
}

// pending is a pull that the test does not wait for.
type pending struct {
	t        testing.TB
	cancel   context.CancelFunc
	progress func() Progress
	ended    chan error
}

// begin returns once the request has joined its job.
func (h *host) begin(r Request) *pending {
	ctx, cancel := context.WithCancel(h.t.Context())
	watch := make(chan func() Progress, 1)
	r.Watch = func(progress func() Progress) { watch <- progress }
	p := &pending{t: h.t, cancel: cancel, ended: make(chan error, 1)}
	go func() {
		_, err := h.Pull(ctx, r)
		p.ended <- err
	}()
	p.progress = <-watch
	return p
}

func (p *pending) awaitAway(reason string) {
	p.t.Helper()
	expect.Eventually(p.t, func() error {
		got := p.progress()
		return expect.That(strings.Contains(got.Away, reason), "progress is %+v, want a wait for %q", got, reason)
	})
}

// withFile is an image of one layer with the file /file.
func withFile(content string) registry.Image {
	return registry.Image{Layers: []registry.Layer{{registry.File("file", content)}}}
}

func content(t *testing.T, image *driver.Image) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(image.Layers[0], "file"))
	expect.NoError(t, err)
	return string(text)
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// directories counts the manifests, layers and downloads on the disk.
func (h *host) directories() int {
	entries, _ := os.ReadDir(h.itemsDir())
	return len(entries)
}

func (h *host) awaitDirectories(n int) {
	h.t.Helper()
	expect.Eventually(h.t, func() error {
		got := h.directories()
		return expect.That(got == n, "the cache has %d directories, want %d", got, n)
	})
}

func TestFormats(t *testing.T) {
	h := setup(t)
	other := withFile("other")
	other.Platform = "linux/s390x"
	attestation := withFile("attestation")
	attestation.Platform = "unknown/unknown"
	demanding := withFile("demanding")
	demanding.Platform = "linux/" + runtime.GOARCH + "/v9"
	for name, image := range map[string]registry.Image{"oci": {}, "docker": {Docker: true}, "zstd": {Zstd: true}} {
		image.Layers = withFile(name).Layers
		for _, pushed := range []registry.Pushed{
			h.registry.Push(name+":1", image),
			h.registry.PushIndex(name+"/index", attestation, other, demanding, image),
		} {
			digest, err := h.Resolve(t.Context(), Request{Image: pushed.Name})
			expect.NoError(t, err)
			equal(t, digest, pushed.Digest)
			equal(t, content(t, h.pull(h.request(pushed))), name)
		}
	}
}

func TestSettingsAndManyLayers(t *testing.T) {
	h := setup(t)
	image := registry.Image{Config: registry.Config{
		Entrypoint: []string{"/init"}, Cmd: []string{"a", "b"}, Env: []string{"A=1"}, WorkingDir: "/app", StopSignal: "SIGQUIT",
	}}
	for i := range 130 {
		image.Layers = append(image.Layers, registry.Layer{registry.File("file", fmt.Sprint(i))}, nil)
	}
	h.fails(h.request(h.registry.Push("deep:1", image)), "it has 260 layers, and an image must have 1 to 190")
	image.Layers = image.Layers[:189]
	got := h.pull(h.request(h.registry.Push("deep:2", image)))
	equal(t, content(t, got), "94")
	// An overlay cannot have the empty layer twice.
	equal(t, len(got.Layers), 96)
	got.Layers, got.UIDs, got.GIDs = nil, nil, nil
	want := &driver.Image{
		Entrypoint: []string{"/init"}, Cmd: []string{"a", "b"}, Env: []string{"A=1"}, WorkingDir: "/app", StopSignal: "SIGQUIT",
		User: driver.ImageUser{Name: "root"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestUserOwnsItsFilesOnTheHost(t *testing.T) {
	need.Root(t)
	h := setup(t)
	user := &taskuser.User{Name: "billet-test-nobody", UID: 1000, GID: 4321}
	base := registry.Layer{
		registry.Symlink("etc/passwd", "/store/1-passwd"),
		registry.File("store/1-passwd", "root:x:0:0::/root:\napp:x:70:80::/home/app:\n"),
		registry.File("etc/group", "staff:x:50:app\nfar:x:99999:app\n"),
		registry.File("apps", "").With(70, 80, 0o600),
		registry.File("others", "").With(1000, 1000, 0o4755),
		registry.File("far", "").With(197609, 197609, 0o644),
	}
	const spare = 2_100_000_000
	type owners map[string][2]uint32
	for spec, want := range map[string]struct {
		user   driver.ImageUser
		owners owners
	}{
		"": {driver.ImageUser{Name: "root", Home: "/root"}, owners{
			".": {1000, 4321}, "etc": {1000, 4321}, "apps": {spare + 70, spare + 80}, "others": {spare + 1000, spare + 1000},
		}},
		"app": {driver.ImageUser{UID: 70, GID: 80, Groups: []int{50}, Name: "app", Home: "/home/app"}, owners{
			".": {spare, spare}, "etc": {spare, spare}, "apps": {1000, 4321}, "far": {spare + 65534, spare + 65534},
		}},
		"70:staff": {driver.ImageUser{UID: 70, GID: 50, Name: "app", Home: "/home/app"}, owners{"apps": {1000, spare + 80}}},
		"197609":   {driver.ImageUser{UID: 197609}, owners{"far": {1000, spare + 65534}, "etc": {spare, 4321}}},
	} {
		r := h.request(h.registry.Push("users:1", registry.Image{Layers: []registry.Layer{base}, Config: registry.Config{User: spec}}))
		r.User = user
		before := h.registry.Requests("/blobs/")
		got := h.pull(r)
		if diff := cmp.Diff(want.user, got.User); diff != "" {
			t.Errorf("USER %s: %s", spec, diff)
		}
		equal(t, got.UIDs[0], driver.IDRange{Inside: want.user.UID, Host: 1000, Size: 1})
		// The configuration, and the layer once.
		equal(t, h.registry.Requests("/blobs/")-before, 2)
		for name, owner := range want.owners {
			var stat syscall.Stat_t
			expect.NoError(t, syscall.Lstat(filepath.Join(got.Layers[0], name), &stat))
			if got := [2]uint32{stat.Uid, stat.Gid}; got != owner {
				t.Errorf("USER %s: %s belongs to %d, want %d", spec, name, got, owner)
			}
		}
	}
}

// Images whose equal files were merged have such tables.
func TestUserInTablesThatAreHardLinks(t *testing.T) {
	h := setup(t)
	link := registry.Symlink("etc/passwd", "objects/1")
	link.Typeflag = tar.TypeLink
	layers := []registry.Layer{{registry.File("objects/1", "app:x:70:80:::\n"), link}}
	for _, spec := range []string{"app", "70"} {
		got := h.pull(h.request(h.registry.Push("merged:1", registry.Image{Layers: layers, Config: registry.Config{User: spec}})))
		equal(t, [4]int{got.User.UID, got.User.GID, got.UIDs[0].Inside, got.GIDs[0].Inside}, [4]int{70, 80, 70, 80})
	}
}

func TestBadImages(t *testing.T) {
	h := setup(t)
	edited := func(edit func(*v1.Manifest, *v1.ConfigFile)) registry.Pushed {
		image := withFile("x")
		image.Edit = edit
		return h.registry.Push("bad:1", image)
	}
	foreign := withFile("x")
	foreign.Platform = "linux/s390x"
	unknown := v1.Hash{Algorithm: "sha256", Hex: strings.Repeat("0", 64)}
	layers := func(entries ...registry.Entry) registry.Pushed {
		return h.registry.Push("bad:1", registry.Image{Layers: []registry.Layer{entries}})
	}
	linkToDir := registry.Symlink("link", "dir")
	linkToDir.Typeflag = tar.TypeLink
	for want, image := range map[string]registry.Pushed{
		`only for "linux/s390x"`:             h.registry.Push("bad:1", foreign),
		`is only for "linux/s390x"`:          h.registry.PushIndex("bad:1", foreign),
		`only for "windows/`:                 edited(func(_ *v1.Manifest, c *v1.ConfigFile) { c.OS = "windows" }),
		"MANIFEST_UNKNOWN":                   {Name: h.registry.Host + "/bad", Digest: unknown.String()},
		"BLOB_UNKNOWN":                       edited(func(m *v1.Manifest, _ *v1.ConfigFile) { m.Layers[0].Digest = unknown }),
		"does not match the diff id":         edited(func(_ *v1.Manifest, c *v1.ConfigFile) { c.RootFS.DiffIDs[0] = unknown }),
		"does not match the digest":          edited(func(m *v1.Manifest, _ *v1.ConfigFile) { m.Layers[0].Size = 10; m.Layers[0].Digest = h.blobOf("y") }),
		"the most for an image on this disk": edited(func(m *v1.Manifest, _ *v1.ConfigFile) { m.Layers[0].Size = 1 << 45; m.Layers[0].Digest = unknown }),
		"and its configuration 0":            edited(func(_ *v1.Manifest, c *v1.ConfigFile) { c.RootFS.DiffIDs = nil }),
		"not a container image": edited(func(m *v1.Manifest, _ *v1.ConfigFile) {
			m.Config.MediaType = "application/vnd.cncf.helm.config.v1+json"
		}),
		"variables take more than":      edited(func(_ *v1.Manifest, c *v1.ConfigFile) { c.Config.Env = []string{strings.Repeat("x", 1<<20)} }),
		"configuration takes more than": edited(func(_ *v1.Manifest, c *v1.ConfigFile) { c.Author = strings.Repeat("x", 4<<20) }),
		`USER "ghost" is not in`:        edited(func(_ *v1.Manifest, c *v1.ConfigFile) { c.Config.User = "ghost" }),
		"outside the image":             layers(registry.File("../x", "")),
		"not a directory":               layers(registry.File("a\nb", ""), registry.File("c", ""), registry.Symlink("d", "c"), registry.File("d/e/f", "")),
		"not permitted":                 layers(registry.Dir("dir"), linkToDir),
	} {
		t.Log(h.fails(h.request(image), want))
	}
	for name, want := range map[string]string{"/bad:none": "MANIFEST_UNKNOWN", "/none": "NAME_UNKNOWN"} {
		_, err := h.Resolve(t.Context(), Request{Image: h.registry.Host + name})
		wantError(t, err, "the registry answers "+want)
	}
}

// blobOf pushes a layer to the repository "bad", and returns its digest.
func (h *host) blobOf(content string) (digest v1.Hash) {
	image := withFile(content)
	image.Edit = func(m *v1.Manifest, _ *v1.ConfigFile) { digest = m.Layers[0].Digest }
	h.registry.Push("bad:blob", image)
	return digest
}
