package dashboard

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"strings"
	"sync"

	"github.com/billet-sched/billet/pkg/client"
)

// page is a kind of page. Its template has its name.
type page struct {
	Name, Path string
	// Section is the path of the tab that it belongs to.
	Section string
	// missing is the message for an id that names nothing. Only pages that take an id have one.
	missing string
	build   func(*request) (any, error)
}

var pages = []*page{
	{Name: "Hosts", build: hostMap},
	{Name: "Timeline", Path: "timeline", Section: "timeline", build: timelinePage},
	{Name: "Tasks", Path: "tasks", Section: "tasks", build: taskList},
	{Name: "Queues", Path: "queues", Section: "queues", build: queueList},
	{Name: "Services", Path: "services", Section: "services", build: serviceList},
	{Name: "Host", Path: "host", build: hostPage, missing: "Pool %s has no host %q. A host appears once its agent has joined."},
	{
		Name:    "Task",
		Path:    "task",
		Section: "tasks",
		build:   taskPage,
		missing: "Pool %s has no task %q. It has not been submitted, or it ended and is no longer kept.",
	},
	{
		Name:    "Service",
		Path:    "service",
		Section: "services",
		build:   servicePage,
		missing: "Pool %s has no service %q. It has not been submitted, or it was deleted.",
	},
}

// templates are parsed on first use, because every billet command links this package and few show a page.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(templateFuncs).ParseFS(files, "templates/*.html"))
})

// assetVersion changes with the static files, so that browsers may keep those.
var assetVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	names, _ := fs.Glob(files, "static/*") // The pattern is good, and the files are embedded.
	for _, name := range names {
		data, _ := files.ReadFile(name)
		sum.Write(data)
	}
	return fmt.Sprintf("%.4x", sum.Sum(nil))
})

// rendering is the part of a page that changes. It has either Main or Error.
type rendering struct {
	status int
	Main   template.HTML
	Error  string
}

// frame is what the layout shows.
type frame struct {
	*request
	Shown rendering
}

func (frame) AssetVersion() string { return assetVersion() }

func (frame) Tabs() (tabs []*page) {
	for _, p := range pages {
		if p.missing == "" {
			tabs = append(tabs, p)
		}
	}
	return tabs
}

// render shares its work between the viewers of one address.
func (v *request) render() rendering {
	shown, err := v.renderings.get(v.link(v.query), tick/2, v.draw)
	if err != nil {
		v.cfg.Log.Error().Err(err).Msg("cannot draw a page of the dashboard")
		return rendering{status: http.StatusInternalServerError, Error: "This page cannot be drawn. The server's log says why."}
	}
	return shown
}

func (v *request) draw() (rendering, error) {
	data, err := v.build()
	name := v.Page.Name
	status := http.StatusOK
	if refused, ok := errors.AsType[*pageError](err); ok {
		name = "refusal"
		status = refused.status
		data = refused
	} else if err != nil {
		return rendering{status: http.StatusServiceUnavailable, Error: visible(v.describeError(err))}, nil
	}
	var html strings.Builder
	err = templates().ExecuteTemplate(&html, name, data)
	// Escaping the whole page means that no field can be forgotten. visible adds no character that is special in HTML.
	return rendering{status: status, Main: template.HTML(visible(html.String()))}, err
}

func (v *request) build() (any, error) {
	if v.Page.missing == "" {
		return v.Page.build(v)
	}
	if !v.Has("id") {
		return nil, badAddress("It names no %s: add ?id= and the name.", v.Page.Path)
	}
	data, err := v.Page.build(v)
	if errors.Is(err, client.ErrNotFound) {
		err = &pageError{http.StatusNotFound, "No such " + v.Page.Path, fmt.Sprintf(v.Page.missing, v.name, v.Get("id"))}
	}
	return data, err
}
