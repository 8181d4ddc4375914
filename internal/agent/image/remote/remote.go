// Package remote reads images from container registries. It owns the logins, the rules for
// connections, and which failures are worth waiting out. It keeps nothing and repeats nothing.
package remote

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/billet-sched/billet/internal/text/imagespec"
)

// Config says how this host reaches registries.
type Config struct {
	// AuthFile, if set, is the Docker config file with the host's logins.
	AuthFile string
	// Insecure has the registries, as HOST or HOST:PORT, that need neither TLS nor a good certificate.
	Insecure []string
}

// CheckRegistry says why a text cannot be one of Config.Insecure.
func CheckRegistry(text string) error {
	if ref, err := imagespec.ParseReference(text + "/image"); err != nil || ref.Registry != text {
		return fmt.Errorf("%q is not a registry as an image's name has it, such as registry.example:5000", text)
	}
	return nil
}

// Client is safe for concurrent use.
type Client struct {
	Config
	verified, unverified *http.Transport
}

// New returns a client, which has no connections yet.
func New(cfg Config) *Client {
	return &Client{Config: cfg, verified: newTransport(true), unverified: newTransport(false)}
}

// Close ends the idle connections.
func (c *Client) Close() {
	c.verified.CloseIdleConnections()
	c.unverified.CloseIdleConnections()
}

// Repository is one owner's access to a repository. It is safe for concurrent use.
type Repository struct {
	name     name.Repository
	tag      string
	authFile string
	// ownLogin is nil unless the owner has given one for this repository.
	ownLogin *authn.AuthConfig
	guard    *guard
	// usesHostLogin means that the last greeting was with the host's login.
	usesHostLogin atomic.Bool

	mu sync.Mutex
	// session is nil until the registry has been greeted.
	session *http.Client
}

// Open returns the repository of an image, and does no I/O. ownAuth is the text of the owner's Docker config file, or empty.
func (c *Client) Open(image, ownAuth string) (*Repository, error) {
	ref, err := imagespec.ParseReference(image)
	if err != nil {
		return nil, err
	}
	registry, err := name.NewRegistry(ref.Registry)
	if err != nil {
		return nil, err
	}
	g := &guard{next: c.verified, stallTime: stallTime, local: isLoopback(registry.Name())}
	if slices.Contains(c.Insecure, registry.Name()) {
		g.next = c.unverified
		g.insecure = true
	}
	if g.insecure || g.local {
		registry, _ = name.NewRegistry(ref.Registry, name.Insecure)
	}
	r := &Repository{name: registry.Repo(ref.Repository), tag: cmp.Or(ref.Tag, "latest"), authFile: c.AuthFile, guard: g}
	r.ownLogin, err = LoginInVariable(ownAuth, r.name)
	return r, err
}

// Name is the repository's full name, with its registry.
func (r *Repository) Name() string { return r.name.Name() }

// UsesOwnLogin reports whether it is read with the owner's login. Otherwise every owner can read the same.
func (r *Repository) UsesOwnLogin() bool { return r.ownLogin != nil }

// Reset has the next request read the host's logins and greet the registry again.
func (r *Repository) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.session = nil
}

func (r *Repository) connect(ctx context.Context) (_ *http.Client, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.session != nil {
		return r.session, nil
	}
	login := r.ownLogin
	if login == nil && r.authFile != "" {
		login, err = LoginInFile(ctx, r.authFile, r.name, nil)
		if err != nil {
			return nil, fmt.Errorf("look up the host's login: %w", err)
		}
		r.usesHostLogin.Store(login != nil)
	}
	auth := authn.Anonymous
	if login != nil {
		auth = authn.FromConfig(*login)
		r.guard.hide(login.Password, login.Auth, login.IdentityToken, login.RegistryToken)
	}
	authorized, err := transport.NewWithContext(ctx, r.name.Registry, auth, r.guard, []string{r.name.Scope(transport.PullScope)})
	if err != nil {
		return nil, err
	}
	r.session = &http.Client{Transport: authorized}
	return r.session, nil
}

// request asks for a path in the repository. The caller closes the body of the response.
func (r *Repository) request(ctx context.Context, method, path string, header http.Header) (_ *http.Response, err error) {
	defer func() { err = r.explain(ctx, err) }()
	session, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	// The session changes the scheme if the registry has no TLS.
	url := fmt.Sprintf("https://%s/v2/%s/%s", r.name.RegistryStr(), r.name.RepositoryStr(), path)
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	resp, err := session.Do(req)
	if err != nil {
		return nil, err
	}
	if err := transport.CheckError(resp, http.StatusOK, http.StatusPartialContent); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

// read returns a manifest or a configuration, and checks it against the digest that ends its path, if one does.
func (r *Repository) read(ctx context.Context, path string) ([]byte, error) {
	resp, err := r.request(ctx, http.MethodGet, path, acceptManifests())
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(io.LimitReader(resp.Body, maxDocument+1))
	_, id, _ := strings.Cut(path, "/")
	switch {
	case err != nil:
		return nil, r.explain(ctx, err)
	case len(text) > maxDocument:
		return nil, fmt.Errorf("its manifest or configuration takes more than %d MiB", maxDocument>>20)
	case imagespec.IsDigest(id) && digestOf(text) != id:
		return nil, Mismatch(id)
	}
	return text, nil
}

func digestOf(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

// Mismatch is the error for content that is not what its digest says.
func Mismatch(digest string) error {
	return errors.New("what the registry sent does not match the digest " + digest)
}

// Resolve returns the digest that the image's tag stands for now.
func (r *Repository) Resolve(ctx context.Context) (string, error) {
	// A token server that has refused the login is not asked again below, since it may lock the account.
	if _, err := r.connect(ctx); err != nil {
		return "", r.explain(ctx, err)
	}
	// Registries do not count a HEAD against their limits on pulls.
	resp, err := r.request(ctx, http.MethodHead, "manifests/"+r.tag, acceptManifests())
	if err == nil {
		_ = resp.Body.Close()
		if digest := resp.Header.Get("Docker-Content-Digest"); imagespec.IsDigest(digest) {
			return digest, nil
		}
	}
	if _, away := errors.AsType[*Away](err); away {
		return "", err
	}
	// Only a GET is told the reason for a refusal.
	manifest, err := r.read(ctx, "manifests/"+r.tag)
	return digestOf(manifest), err
}

// Blob returns a blob from an offset on, or else from its start, and says which. The caller must check its digest.
func (r *Repository) Blob(ctx context.Context, digest string, offset int64) (_ io.ReadCloser, from int64, err error) {
	// Otherwise the transport would undo a compression that a server calls its Content-Encoding.
	header := http.Header{"Accept-Encoding": {"identity"}}
	if offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	resp, err := r.request(ctx, http.MethodGet, "blobs/"+digest, header)
	if _, away := errors.AsType[*Away](err); err != nil && !away && offset > 0 {
		// Some registries refuse ranges.
		return r.Blob(ctx, digest, 0)
	}
	if err != nil {
		return nil, 0, err
	}
	if resp.StatusCode == http.StatusPartialContent {
		from = offset
	}
	return resp.Body, from, nil
}
