package bench

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// makeRoot copies this machine's `true` and its libraries beneath a directory, and returns the program's path.
func makeRoot(ctx context.Context, root string) (program string, err error) {
	program, err = exec.LookPath("true")
	if err != nil {
		return "", err
	}
	// ldd fails for a static program, which needs nothing else.
	libraries, _ := exec.CommandContext(ctx, "ldd", program).Output()
	for path := range strings.FieldsSeq(string(libraries)) {
		if !filepath.IsAbs(path) {
			continue
		}
		if err := copyBeneath(root, path); err != nil {
			return "", err
		}
	}
	return program, copyBeneath(root, program)
}

func copyBeneath(root, path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(root, path), data, 0o755)
}

// servedImage is the only image of a registry on loopback.
type servedImage struct {
	name        string
	blobsServed atomic.Int64
}

// serveImage serves a directory as an image of one layer, until the run ends.
func (r *harness) serveImage(root string) (*servedImage, error) {
	image, err := buildImage(root)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	served := &servedImage{name: listener.Addr().String() + "/bench:latest"}
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/") {
			served.blobsServed.Add(1)
		}
		handler.ServeHTTP(w, request)
	})}
	go func() { _ = server.Serve(listener) }() // It returns when it is closed.
	r.cleanups = append(r.cleanups, func() { _ = server.Close() })

	tag, err := name.NewTag(served.name)
	if err != nil {
		return nil, err
	}
	return served, remote.Write(tag, image, remote.WithContext(r.ctx))
}

func buildImage(root string) (v1.Image, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	if err := writer.AddFS(os.DirFS(root)); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	})
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}
