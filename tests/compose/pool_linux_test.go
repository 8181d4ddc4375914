package compose

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// dashboardPorts are the workers' published ports.
var dashboardPorts = map[string]string{"worker-1": "4280", "worker-2": "4281"}

// testPool follows docs/compose.md.
func testPool(d docker, traces *harness.TraceReceiver) {
	defer func() {
		if d.t.Failed() {
			d.t.Log(d.compose("logs", "--tail", "20"))
		}
	}()
	d.compose("up", "--wait")
	token := strings.TrimSpace(d.compose("exec", "-T", "worker-1", "cat", "/etc/billet/token"))

	for _, zone := range []string{"a", "b", "c"} {
		checkTaskInZone(d, zone, traces)
	}
	tour := d.runCommand("billet", []string{"submit", "--wait", "-"})
	tour.Stdin = strings.NewReader(harness.ReadFile(d.t, filepath.Join(harness.Checkout, "examples", "tour.yaml")))
	output(d.t, tour)
	checkTasksAreConfined(d)
	checkClientsOnTheMachine(d)
	checkPages(d, token)

	d.compose("kill", findWriter(d, token), "nats-2")
	expect.Eventually(d.t, func() error {
		// A client gives up after a few seconds without a worker, and the id with --reuse makes it safe to ask again.
		out, err := d.tryRun("billet", "run", "--reuse", "--id", "after", "--", "echo", "still", "here")
		return expect.That(err == nil && strings.Contains(out, "still here"), "without the writer, a task gives %q and %v", out, err)
	})

	// This also runs setup again, under a live pool.
	d.compose("up", "--wait")
	d.run("billet", "wait", "in-a", "in-b", "in-c", "after")
	checkCleanStop(d)
}

func checkTaskInZone(d docker, zone string, traces *harness.TraceReceiver) {
	const script = `echo $BILLET_HOST $(id -un) $TRACEPARENT`
	said := strings.Fields(d.run("billet", "run", "--id", "in-"+zone, "--zone", zone, "--", "sh", "-c", script))
	if len(said) != 3 || said[0] != "agent-"+zone || said[1] != "nobody" {
		d.t.Fatalf("a task in zone %s says %q, want its host, nobody and its trace", zone, said)
	}
	trace := strings.Split(said[2], "-")[1]
	for _, service := range []string{"billet", "billet-scheduler", "billet-agent"} {
		wanted := func(s harness.Span) bool { return s.Trace == trace && strings.HasPrefix(s.Name, service+"/") }
		expect.Eventually(d.t, func() error {
			return expect.That(slices.ContainsFunc(traces.Spans(), wanted), "trace %s has no span of %s", trace, service)
		})
	}
}

func checkTasksAreConfined(d docker) {
	out, err := d.tryRun("billet", "run", "--zone", "a", "--", "cat", "/var/lib/billet/host.creds")
	if err == nil || !strings.Contains(out, "Permission denied") {
		d.t.Errorf("a task that reads its agent's credentials gives %q and %v", out, err)
	}
	// The agent must be able to stop another user's processes with the capabilities that it has.
	out, _ = d.tryRun("billet", "run", "--timeout", "100ms", "--", "sleep", "1000")
	if !strings.Contains(out, "timed out") {
		d.t.Errorf("a task that runs over its timeout gives %q", out)
	}
}

// checkClientsOnTheMachine copies files out of the containers, and uses the published ports of NATS.
func checkClientsOnTheMachine(d docker) {
	dir := d.t.TempDir()
	d.run("setup", "billet", "setup", "add", "/volumes/authority/secure", "submitter", "ann")
	for _, path := range []string{"/volumes/admin/.", "/volumes/authority/secure/clients/ann.creds", "/usr/local/bin/billet"} {
		d.compose("cp", "setup:"+path, dir)
	}
	listHosts := func(port, creds string) (string, error) {
		cmd := exec.Command("./billet", "hosts")
		cmd.Dir = dir
		cmd.Env = []string{"NATS_URL=tls://127.0.0.1:" + port, "NATS_CREDS=" + creds, "NATS_CA=ca.pem"}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, port := range []string{"4222", "4223", "4224"} {
		for _, creds := range []string{"admin.creds", "ann.creds"} {
			out, err := listHosts(port, creds)
			if err != nil || strings.Count(out, "agent-") != 3 {
				d.t.Errorf("on port %s with %s, the hosts are %q, %v", port, creds, out, err)
			}
		}
		out, err := listHosts(port, "")
		if err == nil || !strings.Contains(out, "credentials") {
			d.t.Errorf("on port %s without credentials, the hosts are %q, %v", port, out, err)
		}
	}
}

func checkPages(d docker, token string) {
	pages := []string{"16686/status"} // This is a page of Jaeger's stand-in.
	pages = slices.AppendSeq(pages, maps.Values(dashboardPorts))
	for _, page := range pages {
		for password, want := range map[string]int{"": http.StatusUnauthorized, token: http.StatusOK} {
			status, body := get(d, "http://localhost:"+page, password)
			if status != want {
				d.t.Errorf("localhost:%s answers the token %q with %d: %.200s", page, password, status, body)
			}
		}
	}
}

func findWriter(d docker, token string) (writer string) {
	writes := regexp.MustCompile(`(?m)^billet_writer\{.*\} 1$`)
	expect.Eventually(d.t, func() error {
		for worker, port := range dashboardPorts {
			_, metrics := get(d, fmt.Sprintf("http://127.0.0.1:%s/metrics", port), token)
			if writes.MatchString(metrics) {
				writer = worker
				return nil
			}
		}
		return errors.New("no worker writes")
	})
	return writer
}

func get(d docker, url, token string) (status int, body string) {
	d.t.Helper()
	request, err := http.NewRequestWithContext(d.t.Context(), http.MethodGet, url, nil)
	expect.NoError(d.t, err)
	request.SetBasicAuth("anyone", token)
	response, err := http.DefaultClient.Do(request)
	expect.NoError(d.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	expect.NoError(d.t, err)
	return response.StatusCode, string(data)
}

// checkCleanStop checks that every service exits with status 0, and that Docker never had to restart one.
func checkCleanStop(d docker) {
	d.compose("stop", "--timeout", "60")
	containers := strings.Fields(d.compose("ps", "--all", "--quiet"))
	inspect := []string{"inspect", "--format", "{{.Name}}: exit code {{.State.ExitCode}}, {{.RestartCount}} restarts"}
	for line := range strings.Lines(output(d.t, d.command("docker", append(inspect, containers...)...))) {
		if !strings.Contains(line, "exit code 0, 0 restarts") {
			d.t.Error(line)
		}
	}
}
