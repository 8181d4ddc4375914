// Package dashboard owns the dashboard: read-only pages about a pool, made from what any
// client can ask, and kept up to date in the browser by server-sent events.
//
// Every link is relative and every page lies directly under its pool's root. So a
// template need not know its pool, and a proxy may add a prefix.
package dashboard

import (
	"compress/gzip"
	"context"
	"embed"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/pkg/bus"
)

// policy lets a page load this server's files and nothing else. Nothing inline is allowed.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

//go:embed static templates
var files embed.FS

// Config describes a dashboard.
type Config struct {
	// Login must be able to act as any client, as a worker's can.
	Login bus.Login
	// Pools has at least one name. The first pool is at the root.
	Pools []string
	// HasToken says that viewers have proved who they are. Without that, a pool
	// that has authentication keeps its tasks' output from them.
	HasToken bool
	Log      zerolog.Logger
}

// Dashboard is the pages' http.Handler. It checks neither a token nor the Host header.
type Dashboard struct {
	cfg Config
	// ctx ends with Close. Queries run under it, since one viewer's leaving must not fail the others'.
	ctx     context.Context
	cancel  context.CancelFunc
	mux     *http.ServeMux
	pools   []*pool
	streams chan struct{}
	// followers are the goroutines that read output.
	followers sync.WaitGroup
}

// New returns a dashboard. It connects to NATS only once a page is asked for.
func New(cfg Config) *Dashboard {
	d := &Dashboard{cfg: cfg, mux: http.NewServeMux(), streams: make(chan struct{}, maxStreams)}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	for i, name := range cfg.Pools {
		p := &pool{Dashboard: d, name: name, root: "../../"}
		prefix := "/pools/" + name
		if i == 0 {
			d.mux.Handle("GET "+prefix+"/", http.StripPrefix(prefix, http.HandlerFunc(backToRoot)))
			p.root = "./"
			prefix = ""
		}
		d.pools = append(d.pools, p)
		d.mux.Handle("GET "+prefix+"/", http.StripPrefix(prefix, p.routes()))
	}
	return d
}

// backToRoot keeps a link to a pool good when the order of the pools changes.
func backToRoot(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Location", "../.."+r.URL.RequestURI())
	w.WriteHeader(http.StatusFound)
}

func (p *pool) routes() http.Handler {
	mux := http.NewServeMux()
	for _, page := range pages {
		pattern := "/" + page.Path
		if page.Path == "" {
			pattern = "/{$}"
		}
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { p.serve(w, r, page) })
	}
	mux.HandleFunc("/find", p.find)
	mux.HandleFunc("/static/{file}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "private, max-age=86400")
		http.ServeFileFS(w, r, files, "static/"+r.PathValue("file"))
	})
	return mux
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	d.mux.ServeHTTP(w, r)
}

// Close ends the live updates and the connections to NATS.
func (d *Dashboard) Close() {
	d.cancel()
	for _, p := range d.pools {
		p.disconnect()
		p.outputs.close()
	}
	d.followers.Wait()
}

// serve answers with a page or, for a browser's EventSource, with its updates.
func (p *pool) serve(w http.ResponseWriter, r *http.Request, page *page) {
	if len(r.URL.RawQuery) > maxQuery {
		http.Error(w, "the address is longer than any that the dashboard makes", http.StatusRequestURITooLong)
		return
	}
	v := p.request(page, r.URL.Query())
	if r.Header.Get("Accept") == "text/event-stream" {
		p.stream(w, r, v)
		return
	}
	shown := v.render()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	body := compress(w, r)
	defer body.Close()
	w.WriteHeader(shown.status)
	if err := templates().ExecuteTemplate(body, "layout", frame{v, shown}); err != nil {
		p.cfg.Log.Debug().Err(err).Msg("cannot send a page of the dashboard")
	}
}

// encoder is the body of a response.
type encoder interface {
	io.WriteCloser
	Flush() error
}

type unencoded struct{ io.Writer }

func (unencoded) Close() error { return nil }
func (unencoded) Flush() error { return nil }

func compress(w http.ResponseWriter, r *http.Request) encoder {
	if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		return unencoded{w}
	}
	w.Header().Set("Content-Encoding", "gzip")
	packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // Only an unknown level fails.
	return packed
}
