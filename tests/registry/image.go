package registry

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/billet-sched/billet/tests/need"
)

// Config has an image's Entrypoint, Cmd, Env, WorkingDir, User and so on.
type Config = v1.Config

// Image describes an image to push.
type Image struct {
	// Layers has the lowest first.
	Layers []Layer
	Config Config
	// Platform is by default linux and this machine's architecture.
	Platform string
	// Docker chooses Docker's media types instead of OCI's, and Zstd that compression instead of gzip.
	Docker, Zstd bool
	// Edit, if set, may change the manifest and the configuration before they are pushed.
	Edit func(*v1.Manifest, *v1.ConfigFile)
}

// Layer is a tar archive.
type Layer []Entry

// Entry is one file in a layer. Its size is that of Body.
type Entry struct {
	tar.Header
	Body string
}

// File returns a file of root's that everyone can read and run.
func File(name, body string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, body}
}

// Dir returns a directory of root's.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o755}}
}

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// With returns the entry with another owner and mode.
func (e Entry) With(uid, gid int, mode int64) Entry {
	e.Uid, e.Gid, e.Mode = uid, gid, mode
	return e
}

// Busybox returns a base layer with this machine's static busybox and its commands in /bin. Its users are root
// and app (1000:1000, also in the group staff, 50).
func Busybox(t testing.TB) Layer {
	t.Helper()
	path := need.Tool(t, "busybox")
	program, err := os.ReadFile(path)
	check(t, err)
	header, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || header.Section(".interp") != nil {
		need.Lacks(t, "a busybox that is linked statically")
	}
	commands, err := exec.Command(path, "--list").Output()
	check(t, err)
	layer := Layer{
		Dir("bin"), Dir("etc"), Dir("home"),
		Dir("home/app").With(1000, 1000, 0o755),
		Dir("root").With(0, 0, 0o700),
		Dir("tmp").With(0, 0, 0o1777),
		File("bin/busybox", string(program)),
		File("etc/passwd", "root:x:0:0:root:/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n").With(0, 0, 0o644),
		File("etc/group", "root:x:0:\nstaff:x:50:app\napp:x:1000:\n").With(0, 0, 0o644),
	}
	for command := range strings.FieldsSeq(string(commands)) {
		if command != "busybox" {
			layer = append(layer, Symlink("bin/"+command, "busybox"))
		}
	}
	return layer
}

// Pushed names an image in a registry.
type Pushed struct {
	// Name is HOST/REPOSITORY:TAG.
	Name   string
	Digest string
}

// Push stores an image as REPOSITORY:TAG.
func (r *Registry) Push(name string, image Image) Pushed {
	r.t.Helper()
	repository, tag, _ := strings.Cut(name, ":")
	return Pushed{r.Host + "/" + name, r.pushImage(repository, cmp.Or(tag, "latest"), image).Digest.String()}
}

// PushIndex stores an index of images for several platforms as REPOSITORY:TAG.
func (r *Registry) PushIndex(name string, images ...Image) Pushed {
	r.t.Helper()
	repository, tag, _ := strings.Cut(name, ":")
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
	for _, image := range images {
		index.Manifests = append(index.Manifests, r.pushImage(repository, "", image))
		if image.Docker {
			index.MediaType = types.DockerManifestList
		}
	}
	return Pushed{r.Host + "/" + name, r.pushManifest(repository, cmp.Or(tag, "latest"), index.MediaType, index).Digest.String()}
}

func (r *Registry) pushImage(repository, tag string, image Image) v1.Descriptor {
	manifestType, configType, layerType := types.OCIManifestSchema1, types.OCIConfigJSON, types.OCILayer
	if image.Docker {
		manifestType, configType, layerType = types.DockerManifestSchema2, types.DockerConfigJSON, types.DockerLayer
	}
	if image.Zstd {
		layerType = types.OCILayerZStd
	}
	platform, err := v1.ParsePlatform(cmp.Or(image.Platform, "linux/"+runtime.GOARCH))
	check(r.t, err)
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: manifestType}
	config := v1.ConfigFile{OS: platform.OS, Architecture: platform.Architecture, Variant: platform.Variant, Config: image.Config}
	config.RootFS.Type = "layers"
	for _, layer := range image.Layers {
		archive := layer.Archive(r.t)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, describe("", archive).Digest)
		manifest.Layers = append(manifest.Layers, r.pushBlob(repository, layerType, compress(r.t, archive, image.Zstd)))
	}
	if image.Edit != nil {
		image.Edit(&manifest, &config)
	}
	manifest.Config = r.pushBlob(repository, cmp.Or(manifest.Config.MediaType, configType), r.marshal(config))
	pushed := r.pushManifest(repository, tag, manifestType, manifest)
	pushed.Platform = platform
	return pushed
}

func (r *Registry) pushBlob(repository string, mediaType types.MediaType, blob []byte) v1.Descriptor {
	pushed := describe(mediaType, blob)
	r.upload(http.MethodPost, repository, "blobs/uploads/?digest="+pushed.Digest.String(), "application/octet-stream", blob)
	return pushed
}

func (r *Registry) pushManifest(repository, tag string, mediaType types.MediaType, manifest any) v1.Descriptor {
	text := r.marshal(manifest)
	pushed := describe(mediaType, text)
	r.upload(http.MethodPut, repository, "manifests/"+cmp.Or(tag, pushed.Digest.String()), string(mediaType), text)
	return pushed
}

func (r *Registry) marshal(value any) []byte {
	text, err := json.Marshal(value)
	check(r.t, err)
	return text
}

func describe(mediaType types.MediaType, content []byte) v1.Descriptor {
	digest, size, _ := v1.SHA256(bytes.NewReader(content))
	return v1.Descriptor{MediaType: mediaType, Digest: digest, Size: size}
}

// Archive returns the layer without compression.
func (l Layer) Archive(t testing.TB) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, entry := range l {
		entry.Size = int64(len(entry.Body))
		check(t, w.WriteHeader(&entry.Header))
		_, err := io.WriteString(w, entry.Body)
		check(t, err)
	}
	check(t, w.Close())
	return archive.Bytes()
}

func compress(t testing.TB, archive []byte, useZstd bool) []byte {
	var compressed bytes.Buffer
	var w io.WriteCloser
	var err error
	if useZstd {
		w, err = zstd.NewWriter(&compressed, zstd.WithEncoderLevel(zstd.SpeedFastest))
	} else {
		w, err = gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
	}
	check(t, err)
	_, err = w.Write(archive)
	check(t, err)
	check(t, w.Close())
	return compressed.Bytes()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
