package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/billet-sched/billet/internal/text/imagespec"
)

const (
	// maxDocument bounds a manifest, as registries do, and a configuration. maxSettings bounds the part that a process is given.
	maxDocument = 4 << 20
	maxSettings = 256 << 10
	// maxLayers always fit in the options of one mount. Docker builds at most 127.
	maxLayers = 190
	// maxIndexes bounds the indexes within indexes.
	maxIndexes = 4
)

// Image is what a host needs to know of an image. It is stored as JSON.
type Image struct {
	// Layers has the lowest first.
	Layers   []Layer  `json:"layers"`
	Settings Settings `json:"settings"`
}

// Layer names a tar archive. Digest and Size are of the blob, and DiffID is the digest once that is decompressed.
type Layer struct {
	Digest string `json:"digest"`
	Size   int64  `json:"size"`
	DiffID string `json:"diff_id"`
}

// Settings has the names of the fields in an image's configuration.
type Settings struct {
	Entrypoint, Cmd, Env         []string
	User, WorkingDir, StopSignal string
}

// manifest is an image's manifest or an index, in Docker's form or OCI's.
type manifest struct {
	SchemaVersion int
	Manifests     []descriptor
	Config        descriptor
	Layers        []descriptor
}

type descriptor struct {
	MediaType types.MediaType
	Digest    string
	Size      int64
	Platform  *platform
}

type platform struct{ OS, Architecture, Variant string }

func (p platform) String() string { return path.Join(p.OS, p.Architecture, p.Variant) }

type configuration struct {
	platform
	Config Settings
	RootFS struct {
		DiffIDs []string `json:"diff_ids"`
	}
}

func acceptManifests() http.Header {
	const accepted = types.OCIImageIndex + "," + types.DockerManifestList + "," + types.OCIManifestSchema1 + "," + types.DockerManifestSchema2
	return http.Header{"Accept": {string(accepted)}}
}

// Image returns the image that a digest stands for on this host's platform.
func (r *Repository) Image(ctx context.Context, digest string) (Image, error) {
	for range maxIndexes + 1 {
		var m manifest
		if err := r.decode(ctx, "manifests/", digest, &m); err != nil {
			return Image{}, err
		}
		if m.SchemaVersion != 2 {
			return Image{}, errors.New("its manifest is not in OCI's format or version 2 of Docker's; push it again with a current tool")
		}
		if m.Manifests == nil {
			return r.imageOf(ctx, m)
		}
		chosen, err := choose(m.Manifests)
		if err != nil {
			return Image{}, err
		}
		digest = chosen.Digest
	}
	return Image{}, fmt.Errorf("it has more than %d indexes within each other", maxIndexes)
}

var errDigest = errors.New("it has a digest that is not sha256: and 64 hexadecimal digits")

func (r *Repository) decode(ctx context.Context, kind, digest string, into any) error {
	if !imagespec.IsDigest(digest) {
		return errDigest
	}
	text, err := r.read(ctx, kind+digest)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("read its manifest and configuration: %w", err)
	}
	return nil
}

// choose picks this host's entry in an index, and of several the one that asks least of the processor.
// An entry with no platform may be another index, and comes last.
func choose(entries []descriptor) (descriptor, error) {
	var fitting, unlabelled []descriptor
	var others []string
	for _, entry := range entries {
		switch p := entry.Platform; {
		case p == nil:
			unlabelled = append(unlabelled, entry)
		case p.OS == "linux" && p.Architecture == runtime.GOARCH:
			fitting = append(fitting, entry)
		case p.OS != "unknown": // That is an attestation.
			others = append(others, p.String())
		}
	}
	slices.SortStableFunc(fitting, func(a, b descriptor) int { return strings.Compare(a.Platform.Variant, b.Platform.Variant) })
	if candidates := append(fitting, unlabelled...); len(candidates) > 0 {
		return candidates[0], nil
	}
	if len(others) == 0 {
		return descriptor{}, errors.New("its index lists no image")
	}
	return descriptor{}, wrongPlatform(strings.Join(others, ", "))
}

func wrongPlatform(offered string) error {
	return fmt.Errorf("this host is linux/%s, and the image is only for %.200q", runtime.GOARCH, offered)
}

func (r *Repository) imageOf(ctx context.Context, m manifest) (Image, error) {
	switch {
	case !m.Config.MediaType.IsConfig():
		return Image{}, fmt.Errorf("it is not a container image, but has the type %.100q", m.Config.MediaType)
	case len(m.Layers) == 0 || len(m.Layers) > maxLayers:
		return Image{}, fmt.Errorf("it has %d layers, and an image must have 1 to %d", len(m.Layers), maxLayers)
	}
	var c configuration
	if err := r.decode(ctx, "blobs/", m.Config.Digest, &c); err != nil {
		return Image{}, err
	}
	settings, _ := json.Marshal(c.Config)
	switch {
	case c.OS != "" && c.OS != "linux" || c.Architecture != "" && c.Architecture != runtime.GOARCH:
		return Image{}, wrongPlatform(c.String())
	case len(c.RootFS.DiffIDs) != len(m.Layers):
		return Image{}, fmt.Errorf("its manifest has %d layers, and its configuration %d", len(m.Layers), len(c.RootFS.DiffIDs))
	case len(settings) > maxSettings:
		return Image{}, fmt.Errorf("its command and variables take more than %d KiB", maxSettings>>10)
	}
	image := Image{Settings: c.Config}
	for i, blob := range m.Layers {
		layer := Layer{Digest: blob.Digest, Size: blob.Size, DiffID: c.RootFS.DiffIDs[i]}
		switch {
		case !imagespec.IsDigest(layer.Digest) || !imagespec.IsDigest(layer.DiffID):
			return Image{}, errDigest
		case layer.Size < 0 || layer.Size > 1<<50:
			return Image{}, fmt.Errorf("it has a layer whose size is given as %d", layer.Size)
		case strings.HasSuffix(string(blob.MediaType), "+encrypted"):
			return Image{}, errors.New("its layers are encrypted")
		}
		image.Layers = append(image.Layers, layer)
	}
	return image, nil
}
