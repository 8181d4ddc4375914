package image

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/registry"
)

func TestWaitsForRegistry(t *testing.T) {
	h := setup(t)
	image := h.registry.Push("app:1", withFile("late"))
	h.registry.Intercept(registry.Away)
	waiting, cancelled := h.begin(h.request(image)), h.begin(h.as("bob", "", image))
	waiting.awaitAway("UNAVAILABLE: down for maintenance")
	cancelled.awaitAway("UNAVAILABLE")
	cancelled.cancel()
	wantError(t, <-cancelled.ended, "canceled")
	h.registry.Intercept(nil)
	expect.NoError(t, <-waiting.ended)
	if p := waiting.progress(); p.Away != "" || p.Total == 0 || p.Done != p.Total {
		t.Errorf("progress at the end: %+v", p)
	}
}

func TestBrokenDownloadGoesOn(t *testing.T) {
	for _, ranges := range []string{"served", "ignored", "refused"} {
		t.Run("ranges are "+ranges, func(t *testing.T) {
			t.Parallel()
			h := setup(t)
			var layer v1.Descriptor
			text := rand.Text() + rand.Text()
			image := withFile(text)
			image.Edit = func(m *v1.Manifest, _ *v1.ConfigFile) { layer = m.Layers[0] }
			pushed := h.registry.Push("app:1", image)
			var tries atomic.Int32
			h.registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				if !strings.HasSuffix(r.URL.Path, layer.Digest.String()) {
					next.ServeHTTP(w, r)
					return
				}
				wanted := r.Header.Get("Range")
				r.Header.Del("Range")
				whole := httptest.NewRecorder()
				next.ServeHTTP(whole, r)
				blob := whole.Body.Bytes()
				try := tries.Add(1)
				if try == 2 && wanted != "bytes=50-" {
					t.Errorf("the second try asks for %q", wanted)
				}
				switch {
				case try == 1:
					w.Header().Set("Content-Length", fmt.Sprint(len(blob)))
					blob = blob[:50]
				case try == 2 && ranges == "served":
					w.WriteHeader(http.StatusPartialContent)
					blob = blob[50:]
				case try == 2 && ranges == "refused":
					w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
				}
				_, _ = w.Write(blob)
			})
			equal(t, content(t, h.pull(h.request(pushed))), text)
			h.awaitDirectories(2)
		})
	}
}
