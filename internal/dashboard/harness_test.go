package dashboard_test

import (
	"bufio"
	"context"
	"html"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/dashboard"
	"github.com/billet-sched/billet/internal/dashboard/webtest"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

func TestMain(m *testing.M) {
	supervisor.Main()
	os.Exit(m.Run())
}

// site is a live pool and its dashboard.
type site struct {
	*webtest.Pool
	url string
}

func newSite(t *testing.T) site {
	t.Parallel()
	p := webtest.Start(t, embedded.Config{}, scheduler.Config{})
	return site{p, p.Dashboard(dashboard.Config{})}
}

func machine(id string, cores api.Quantity) api.Host {
	return api.Host{ID: id, Capacity: api.Resources{api.CPU: cores * api.Core, api.Memory: 8 << 30, api.GPU: 0}}
}

// reply is a response that has been read.
type reply struct {
	*http.Response
	html string
}

func (s site) get(path string) reply {
	s.T.Helper()
	response, err := http.Get(s.url + path)
	s.Check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.Check(err)
	return reply{response, string(body)}
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text is what a page reads as, with one space between its words.
func (r reply) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(r.html, " "))), " ")
}

// expect waits until a page has a status and some texts.
func (s site) expect(path string, status int, texts ...string) reply {
	s.T.Helper()
	var got reply
	met := false
	defer func() {
		if !met && got.Response != nil {
			s.T.Logf("/%s is %s: %s", path, got.Status, got.text())
		}
	}()
	s.Eventually("/"+path+" says "+strings.Join(texts, " and "), func() bool {
		got = s.get(path)
		met = got.StatusCode == status && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got.text(), text) })
		return met
	})
	return got
}

// live is a page's stream of events.
type live struct {
	site
	*http.Response
	lines *bufio.Reader
}

func (s site) watch(path string) live {
	ctx, cancel := context.WithTimeout(s.T.Context(), webtest.Timeout)
	s.T.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+path, nil)
	s.Check(err)
	request.Header.Set("Accept", "text/event-stream")
	response, err := http.DefaultClient.Do(request) //nolint:bodyclose // The context closes it.
	s.Check(err)
	return live{s, response, bufio.NewReader(response.Body)}
}

// until reads up to an event of a kind that has some text, and returns the kinds that it passed.
func (l live) until(kind, text string) (passed []string) {
	l.T.Helper()
	for current := ""; ; {
		line, err := l.lines.ReadString('\n')
		if err != nil {
			l.T.Fatalf("no %s event said %q: %v", kind, text, err)
		}
		if name, found := strings.CutPrefix(line, "event: "); found {
			current = strings.TrimSpace(name)
			passed = append(passed, current)
		} else if current == kind && strings.HasPrefix(line, "data: ") && strings.Contains(line, text) {
			return passed[:len(passed)-1]
		}
	}
}
