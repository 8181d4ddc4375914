package harness

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/billet-sched/billet/tests/expect"
)

// Get requests a path, given without its first slash, from a process that was started with --http.
func (p *Process) Get(path string) (status int, body string) {
	p.t.Helper()
	var serving []LogLine
	expect.Eventually(p.t, func() error {
		serving = p.LogLinesWith(`"message":"serving`)
		return expect.That(len(serving) > 0, "%s serves no HTTP", p.Name)
	})
	response, err := http.Get(strings.TrimSuffix(serving[0].URL, "metrics") + path)
	expect.NoError(p.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	expect.NoError(p.t, err)
	return response.StatusCode, string(data)
}

// AwaitStatus waits until the process answers a path with an HTTP status.
func (p *Process) AwaitStatus(path string, want int) {
	p.t.Helper()
	expect.Eventually(p.t, func() error {
		status, body := p.Get(path)
		return expect.That(status == want, "%s answers /%s with %d: %s", p.Name, path, status, body)
	})
}

// AwaitMetrics waits until the process's metrics have the given lines, and returns all of them.
func (p *Process) AwaitMetrics(lines ...string) (all string) {
	p.t.Helper()
	expect.Eventually(p.t, func() error {
		_, all = p.Get("metrics")
		for _, line := range lines {
			if !strings.Contains(all, "\n"+line+"\n") {
				return fmt.Errorf("%s does not report %s in:\n%s", p.Name, line, all)
			}
		}
		return nil
	})
	return all
}
