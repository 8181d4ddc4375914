package image

import (
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/registry"
)

func TestPrivateImageIsOnlyItsOwners(t *testing.T) {
	h := setup(t)
	var layer v1.Descriptor
	var diffID v1.Hash
	image := withFile("secret")
	image.Edit = func(m *v1.Manifest, c *v1.ConfigFile) { layer, diffID = m.Layers[0], c.RootFS.DiffIDs[0] }
	private := h.registry.Push("private:1", image)
	annsLogin := h.registry.Allow("private", "ann", "sesame")
	bobsLogin := h.registry.Allow("bobs", "bob", "hunter2")
	anns := h.pull(h.as("ann", annsLogin, private))
	h.restart()

	h.fails(h.as("bob", "", private), "UNAUTHORIZED: authentication required (if the image is private")
	h.fails(h.as("bob", bobsLogin, private), "UNAUTHORIZED: authentication required (to the login in DOCKER_AUTH_CONFIG)")
	h.fails(h.as("", "", private), "UNAUTHORIZED")

	// Bob's own manifests name Ann's layer.
	borrowing := withFile("bob's")
	borrowing.Edit = func(m *v1.Manifest, c *v1.ConfigFile) { m.Layers[0], c.RootFS.DiffIDs[0] = layer, diffID }
	h.fails(h.as("bob", bobsLogin, h.registry.Push("bobs:1", borrowing)), "BLOB_UNKNOWN")
	h.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.HasSuffix(r.URL.Path, layer.Digest.String()) {
			next.ServeHTTP(w, r)
		}
	})
	h.fails(h.as("bob", "", h.registry.Push("claims-to-have-it:1", borrowing)), "does not match the digest")
	borrowing.Edit = func(_ *v1.Manifest, c *v1.ConfigFile) { c.RootFS.DiffIDs[0] = diffID }
	h.fails(h.as("bob", bobsLogin, h.registry.Push("bobs:2", borrowing)), "does not match the diff id")

	h.registry.Intercept(registry.Away)
	bobs := h.begin(h.as("bob", "", private))
	bobs.awaitAway("UNAVAILABLE")
	equal(t, content(t, h.pull(h.as("ann", annsLogin, private))), "secret")
	h.registry.Intercept(nil)
	wantError(t, <-bobs.ended, "UNAUTHORIZED")

	// Once he is let in, he shares her copy.
	h.registry.Allow("private", "bob", "hunter2")
	equal(t, h.pull(h.as("bob", bobsLogin, private)).Layers[0], anns.Layers[0])
}

func TestPublicImageIsFetchedOnce(t *testing.T) {
	h := setup(t)
	image := h.registry.Push("public:1", withFile("open"))
	proceed := make(chan struct{})
	h.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		<-proceed
		next.ServeHTTP(w, r)
	})
	var pulls []*pending
	for i := range 40 {
		pulls = append(pulls, h.begin(h.as([]string{"ann", "bob"}[i%2], "", image)))
	}
	// Those who began the work may leave it.
	for _, p := range pulls[:2] {
		p.cancel()
		wantError(t, <-p.ended, "canceled")
	}
	close(proceed)
	for _, p := range pulls[2:] {
		expect.NoError(t, <-p.ended)
	}
	if manifests, blobs := h.registry.Requests("/manifests/"), h.registry.Requests("/blobs/"); manifests > 2 || blobs != manifests+1 {
		t.Errorf("%d requests for manifests and %d for blobs, want a manifest and a configuration for each owner, and one layer", manifests, blobs)
	}
	h.awaitDirectories(2)

	h.restart()
	before := h.registry.Requests("")
	equal(t, content(t, h.pull(h.as("cy", h.registry.Login("cy", "any"), image))), "open")
	equal(t, h.registry.Requests(""), before)
}

func TestStalledRegistryHoldsUpNoOther(t *testing.T) {
	h := setup(t)
	stalling := registry.Start(t)
	var layer v1.Hash
	image := withFile("common")
	image.Edit = func(m *v1.Manifest, _ *v1.ConfigFile) { layer = m.Layers[0].Digest }
	slow := stalling.Push("base:1", image)
	image.Edit = nil
	stalling.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, layer.String()) {
			<-r.Context().Done()
			return
		}
		next.ServeHTTP(w, r)
	})
	stalled := h.begin(h.as("bob", "", slow))
	expect.Eventually(t, func() error { return expect.That(stalling.Requests(layer.String()) > 0, "no download has begun") })
	equal(t, content(t, h.pull(h.request(h.registry.Push("base:1", image)))), "common")
	stalled.cancel()
	wantError(t, <-stalled.ended, "canceled")
	h.awaitDirectories(3)
}

func TestArraySharesAFailure(t *testing.T) {
	h := setup(t)
	image := h.registry.Push("private:1", withFile("x"))
	h.registry.Allow("private", "ann", "sesame")
	r := h.as("ann", h.registry.Login("ann", "new"), image)
	r.Array = "sweep"
	h.fails(r, "UNAUTHORIZED")
	_, err := h.Resolve(t.Context(), r)
	wantError(t, err, "UNAUTHORIZED")
	for key, f := range h.failures {
		h.failures[key] = failure{f.err, f.until.Add(time.Hour)}
	}

	h.registry.Allow("private", "ann", "new")
	before := h.registry.Requests("")
	h.fails(r, "UNAUTHORIZED")
	_, err = h.Resolve(t.Context(), r)
	wantError(t, err, "UNAUTHORIZED")
	equal(t, h.registry.Requests(""), before)
	r.Array = "second-sweep"
	h.pull(r)
}

func TestResolveNeverAnswersFromBeforeItWasAsked(t *testing.T) {
	h := setup(t)
	old := h.registry.Push("moving:1", withFile("old"))
	answered, proceed := make(chan struct{}), make(chan struct{})
	h.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r)
		if r.Method == http.MethodHead && h.registry.Requests("HEAD") == 1 {
			close(answered)
			<-proceed
		}
	})
	resolve := func() chan string {
		digest, joined := make(chan string, 1), make(chan struct{}, 10)
		go func() {
			got, _ := h.Resolve(t.Context(), Request{Image: old.Name, Watch: func(func() Progress) { joined <- struct{}{} }})
			digest <- got
		}()
		<-joined
		return digest
	}
	first := resolve()
	<-answered
	pushed := h.registry.Push("moving:1", withFile("new"))
	second := resolve()
	close(proceed)
	equal(t, <-first, old.Digest)
	equal(t, <-second, pushed.Digest)
	equal(t, h.registry.Requests("GET /v2/moving"), 0)
}
