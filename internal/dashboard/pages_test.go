package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/billet-sched/billet/internal/dashboard"
	"github.com/billet-sched/billet/internal/dashboard/webtest"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

var forever = []string{"sleep", "600"}

func TestAnEmptyPoolSaysWhatToDoAndABadAddressWhatIsWrong(t *testing.T) {
	s := newSite(t)
	for _, c := range []struct {
		path   string
		status int
		text   string
	}{
		{"", 200, "No host has joined yet"},
		{"timeline", 200, "Nothing has run"},
		{"tasks", 200, "No tasks yet"},
		{"tasks?state=+Running+&owner=&page=7", 200, "No task matches"},
		{"queues", 200, "This pool has one queue"},
		{"services", 200, "No services yet"},
		{"task?id=nope", 404, `Pool default has no task "nope"`},
		{"task?id=%FF%00", 404, `has no task "\xff\x00"`},
		{"host?id=nope", 404, `has no host "nope"`},
		{"service?id=nope", 404, `has no service "nope"`},
		{"task", 400, "It names no task"},
		{"tasks?state=done", 400, `state "done" is unknown: use one of pending,`},
		{"tasks?page=0", 400, `page "0" is not a number from 1 up`},
		{"timeline?span=1y", 400, `span "1y" is unknown`},
		{"?show=down", 400, `show "down" is unknown`},
		{"tasks?q=" + strings.Repeat("x", 5000), 414, "longer than"},
		{"pools/nope/", 404, "not found"},
		{"static/..%2Ftemplates%2Flayout.html", 400, "invalid URL path"},
	} {
		got := s.get(c.path)
		if got.StatusCode != c.status || !strings.Contains(got.text(), c.text) {
			t.Errorf("/%.40s is %s, want %d and %q: %s", c.path, got.Status, c.status, c.text, got.text())
		}
		if policy := got.Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("/%.40s has the policy %q", c.path, policy)
		}
	}
	posted, err := http.Post(s.url+"tasks", "text/plain", nil)
	s.Check(err)
	posted.Body.Close()
	if posted.StatusCode != http.StatusMethodNotAllowed {
		t.Errorf("a POST is %s", posted.Status)
	}
}

func TestTasksAreFilteredSearchedAndFound(t *testing.T) {
	s := newSite(t)
	h := machine("h1", 2)
	h.Labels = map[string]string{"rack": "R7"}
	s.Simulate(h)
	s.Submit(api.Task{ID: "Build", Command: webtest.Exits(0, 0)})
	s.Await("Build", api.Succeeded)
	s.Submit(api.Task{ID: "serve", Command: forever, Context: "web"}, api.Task{ID: "sweep", Command: forever, Count: 1100, Tags: []string{"absent"}})
	s.Await("serve", api.Running)

	s.expect("tasks", 200, "the newest 1,000", "sweep.1099", "Part 1 of 10")
	s.expect("tasks?page=99", 200, "sweep.100 ", "Part 10 of 10")
	s.expect("tasks?q=BUI", 200, "Tasks 1 ", "Build succeeded h1")
	s.expect("tasks?context=web&owner=ann&queue=default&host=h1&state=running", 200, "Tasks 1 ", "serve running h1")
	s.expect("task?id=sweep", 200, "pending 1,100", "missing-tag")
	// A backlog does not hide what has run.
	if page := s.expect("timeline", 200, "1 host").html; !strings.Contains(page, `"Build: succeeded`) || !strings.Contains(page, `"serve: running`) {
		t.Errorf("the timeline lacks a task: %s", page)
	}
	for text, want := range map[string]string{" serve ": "/task?id=serve", "h1": "/host?id=h1", "rack=r7": "/?q=rack%3Dr7", "swe": "/tasks?q=swe"} {
		if got := s.get("find?q=" + url.QueryEscape(text)); got.Request.URL.RequestURI() != want || got.StatusCode != 200 {
			t.Errorf("a search for %q leads to %s, which is %s; want %s", text, got.Request.URL.RequestURI(), got.Status, want)
		}
	}
}

func TestALostHostIsMarkedAndOffersNothing(t *testing.T) {
	t.Parallel()
	p := webtest.Start(t, embedded.Config{}, scheduler.Config{HostTimeout: time.Second})
	s := site{p, p.Dashboard(dashboard.Config{})}
	p.Simulate(machine("a", 2), machine("b", 2))
	p.Simulate(machine("gone", 64))()
	s.expect("", 200, "hosts up 2 of 3", "cpu 0% 0 of 4", "lost 1", "lost , idle")
}

func TestEachAttemptHasItsOwnOutputAsText(t *testing.T) {
	s := newSite(t)
	stop := s.Agent(machine("h1", 2))
	id := `../<i>?a=1&b#"%2F`
	s.Submit(api.Task{ID: id, Retries: 1, Command: []string{"sh", "-c", `printf '<b>try %s</b> \033[2J\377\n' $BILLET_ATTEMPT; exit 3`}})
	s.Await(id, api.Failed)
	path := "task?id=" + url.QueryEscape(id)
	for attempt, query := range []string{"&attempt=1", ""} {
		got := s.expect(path+query, 200, id, "Attempt 1 retried h1", "Attempt 2 failed h1", fmt.Sprintf(`<b>try %d</b> \x1b[2J\xff`, attempt+1))
		if strings.Contains(got.html, "<b>try") || strings.Contains(got.html, "<i>?") || !utf8.ValidString(got.html) {
			t.Errorf("a user's text is markup in %s", got.html)
		}
	}
	s.expect(path+"&attempt=3", 400, "it has had 2")

	s.Submit(api.Task{ID: "later", Command: []string{"expr", "1000", "+", "234"}})
	s.Await("later", api.Succeeded)
	stop()
	s.expect("task?id=later", 200, "1234")

	// A simulated host gives no output, and stores none.
	s.Simulate(machine("mute", 8))
	s.Submit(api.Task{ID: "unread", Command: []string{"exit", "0", "0s"}, Resources: api.Resources{api.CPU: 8 * api.Core}})
	s.Await("unread", api.Succeeded)
	s.expect("task?id=unread", 200, "The output cannot be read", "its agent does not answer")
}

func TestASecuredPoolShowsOutputOnlyBehindAToken(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "secure")
	_, err := setup.Create(dir, setup.Plan{Servers: []string{"127.0.0.1"}, Pools: []string{api.DefaultPool}, Administrators: []string{"admin"}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	p := webtest.Start(t, embedded.Config{Setup: dir}, scheduler.Config{Administrators: []string{"admin"}})
	p.Agent(machine("h1", 2))
	p.Submit(api.Task{ID: "private", Command: []string{"sh", "-c", "echo $WORD"}, Env: map[string]string{"WORD": "swordfish"}})
	p.Await("private", api.Succeeded)

	site{p, p.Dashboard(dashboard.Config{HasToken: true})}.expect("task?id=private", 200, "swordfish")
	open := site{p, p.Dashboard(dashboard.Config{})}
	if got := open.expect("task?id=private", 200, "went to h1", "--http-token-file", "billet logs private"); strings.Contains(got.html, "swordfish") {
		t.Error("output is shown without a token")
	}
}

func TestEachPoolHasItsOwnPages(t *testing.T) {
	t.Parallel()
	p := webtest.Start(t, embedded.Config{}, scheduler.Config{})
	p.Beside("lab").Submit(api.Task{ID: "experiment", Command: forever})
	s := site{p, p.Dashboard(dashboard.Config{Pools: []string{api.DefaultPool, "lab"}})}
	for path, link := range map[string]string{"tasks": `href="./pools/lab/tasks"`, "pools/lab/task?id=experiment": `href="../../tasks"`} {
		if got := s.get(path); got.StatusCode != 200 || !strings.Contains(got.html, link) {
			t.Errorf("/%s is %s, want a link %s: %s", path, got.Status, link, got.html)
		}
	}
	s.expect("pools/default/tasks?state=pending", 200, "pool default", "No task matches")
	s.expect("pools/lab/find?q=experiment", 200, "pool lab", "experiment waits")
	s.expect("pools/lab/services", 200, "billet --pool lab submit")
	s.expect("pools/lab/static/base.css", 200, "color-scheme")
}

func TestWorkWithoutACommandShowsItsImage(t *testing.T) {
	s := newSite(t)
	digest := "sha256:" + strings.Repeat("ab", 32)
	s.Submit(api.Task{ID: "boxed", Image: "registry.example/tools@" + digest})
	s.Await("boxed", api.Pending)
	s.expect("tasks", 200, "registry.example/tools")
	s.expect("task?id=boxed", 200, "registry.example/tools", "Digest")
}
