package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// awaitOutputSent waits until a host has no output left to send, given that its tasks have ended and been confirmed.
func awaitOutputSent(c *harness.Cluster, host string) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		records, _ := os.ReadDir(c.Path(host + "/supervisor/attempts"))
		unsent, err := os.ReadFile(c.Path(host + "/supervisor/unsent"))
		return expect.That(len(records) == 0 && err == nil && len(unsent) == 0, "%s has yet to send %q: %v", host, unsent, err)
	})
}

// destroyHost kills an idle host's agent, and removes its directory.
func destroyHost(c *harness.Cluster, host string) {
	c.T.Helper()
	c.Agents[host].Kill()
	harness.StopSupervisor(c.T, c.Path(host))
	expect.NoError(c.T, os.RemoveAll(c.Path(host)))
}

func TestOutputOutlivesItsHost(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--host-timeout", "4s"}})
	const lines, tooMany = 400_000, 5_500_000
	printInTurns(c, "turns", "out", "err", "out")
	c.Submit(
		api.Task{ID: "silent", Command: []string{"true"}},
		api.Task{ID: "long", Command: []string{"seq", fmt.Sprint(lines)}},
		c.ScriptTask("flood", fmt.Sprintf("seq %d; echo why >&2; seq %[1]d", tooMany/2)),
		api.Task{ID: "parts", Count: 40, Context: "sweep", Command: []string{"sh", "-c", "printf $BILLET_INDEX"}},
	)
	for _, id := range []string{"turns", "silent", "long", "flood", "parts"} {
		c.AwaitState(id, api.Succeeded)
	}
	awaitOutputSent(c, "h1")
	var parts string
	for i := range 40 {
		parts += fmt.Sprintf("parts.%d\t%[1]d\n", i)
	}

	c.Agents["h1"].Pause()
	checkWhole(t, c.Billet("logs", "parts.7"), "7")
	destroyHost(c, "h1")
	checkWhole(t, c.Billet("logs", "silent"), "")
	checkWhole(t, c.Billet("logs", "-f", "long"), numbers(lines))
	checkWhole(t, c.Billet("logs", "--tail-bytes", "7", "long"), "400000\n")
	checkWhole(t, c.Billet("logs", "parts"), parts)
	if both, err := c.BilletCommand("logs", "turns").CombinedOutput(); err != nil || string(both) != "out\nerr\nout\n" {
		t.Errorf("logs printed %q: %v", both, err)
	}

	half := numbers(tooMany / 2)
	want := half + half
	const kept = protocol.MaxStoredOutput/2 - len("why\n")
	r := c.Billet("logs", "flood")
	missing := fmt.Sprintf("%d bytes are missing", len(want)-len(r.Stdout))
	if r.Code != 1 || !strings.HasPrefix(r.Stdout, want[:kept]) || !strings.HasSuffix(r.Stdout, want[len(want)-kept:]) ||
		!strings.Contains(r.Stderr, missing) || !strings.Contains(r.Stderr, "why\n") || !strings.Contains(r.Stderr, "pool's limits") {
		t.Errorf("logs gave %d of %d bytes and exit code %d: %s", len(r.Stdout), len(want), r.Code, r.Stderr)
	}

	// A task whose host dies under it has stored nothing, which does not hide the others.
	c.AddAgent()
	doomed := harness.OnHost("h2", c.HeldTask("doomed"))
	doomed.Context = "sweep"
	c.StartTask(doomed)
	c.KillHost("h2")
	r = c.Billet("logs", "--context", "sweep")
	if r.Code != 1 || r.Stdout != parts || !strings.Contains(r.Stderr, "doomed") || !strings.Contains(r.Stderr, "1 of 41 tasks") {
		t.Errorf("logs gave exit code %d:\n%s%s", r.Code, r.Stdout, r.Stderr)
	}
}

func TestAHostsWholeOutputIsPreferredToTheCutCopy(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--host-timeout", "10m"}})
	const size = protocol.MaxStoredOutput + 4<<20
	c.Submit(api.Task{ID: "flood", Command: []string{"head", "-c", fmt.Sprint(size), "/dev/zero"}})
	c.AwaitState("flood", api.Succeeded)
	awaitOutputSent(c, "h1")

	// The agent comes back only once the reader has had all that the store has of the beginning.
	c.Agents["h1"].Kill()
	output, w := io.Pipe()
	defer output.Close()
	go func() {
		_, err := c.Client.Output(c.Context(), "flood", w, io.Discard, client.OutputOptions{})
		w.CloseWithError(err)
	}()
	head, err := io.CopyN(io.Discard, output, protocol.MaxStoredOutput/2)
	expect.NoError(t, err)
	c.Agents["h1"].Start()
	if rest, err := io.Copy(io.Discard, output); err != nil || head+rest != size {
		t.Errorf("the reader got %d of %d bytes: %v", head+rest, size, err)
	}
}

func TestLogsTellsOfAnArraysForgottenTasks(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--keep-for", "1s"}})
	parts := c.ScriptTask("parts", `echo $BILLET_INDEX; test $BILLET_INDEX = 0 || exec sleep 3600`)
	parts.Count = 2
	parts.Context = "sweep"
	c.Submit(parts)
	for _, name := range []string{"parts", "--context=sweep"} {
		expect.Eventually(t, func() error {
			r := c.Billet("logs", name)
			told := r.Code == 1 && r.Stdout == "parts.1\t1\n" && strings.Contains(r.Stderr, "has forgotten 1 of 2 tasks")
			return expect.That(told, "logs %s gave %+v", name, r)
		})
	}
}

func TestStoredOutputIsItsOwnersAlone(t *testing.T) {
	t.Parallel()
	c := harness.StartSecured(t, false)
	// The agent sends what is left as it stops, and the next one knows nothing of the task.
	c.Submit(api.Task{ID: "secret", Command: []string{"echo", "for ann"}})
	c.AwaitState("secret", api.Succeeded)
	c.Agents["h1"].Stop()
	harness.StopSupervisor(t, c.Path("h1"))
	expect.NoError(t, os.RemoveAll(c.Path("h1/tasks")))
	c.Agents["h1"].Start()
	c.Submit(api.Task{ID: "later", Command: []string{"echo", "for ann"}})
	c.AwaitState("later", api.Succeeded)

	check := func(id string) {
		t.Helper()
		for name, allowed := range map[string]bool{"ann": true, "admin": true, "bob": false, "reader": false} {
			var got strings.Builder
			_, err := c.ClientOf(name).Output(c.Context(), id, &got, io.Discard, client.OutputOptions{})
			refused := err != nil && !errors.Is(err, client.ErrUnavailable) && got.Len() == 0
			if allowed && (err != nil || got.String() != "for ann\n") || !allowed && !refused {
				t.Errorf("%s got %q of %s: %v", name, &got, id, err)
			}
		}
	}
	check("secret")
	awaitOutputSent(c.Cluster, "h1")
	destroyHost(c.Cluster, "h1")
	check("later")
}

func TestOutputWaitsQuietlyForAWorkerThatStoresIt(t *testing.T) {
	t.Parallel()
	harness.BuildReleased(t)
	c := harness.New(t, harness.Config{})
	c.URL = "nats://" + harness.ReserveAddress(t)
	flags := []string{"--embedded", "--listen", strings.TrimPrefix(c.URL, "nats://"), "--data-dir", c.Path("server")}
	c.Server = c.Launch("worker", harness.Released+"scheduler", flags)
	c.Connect()
	c.AddAgent()
	c.Submit(api.Task{ID: "early", Command: []string{"echo", "early"}})
	c.AwaitState("early", api.Succeeded)
	c.Agents["h1"].Stop()
	if noise := c.Agents["h1"].LogLinesWith("output"); len(noise) > 0 {
		t.Errorf("the agent logged %v", noise)
	}

	c.Server.Upgrade()
	c.Agents["h1"].Start()
	awaitOutputSent(c, "h1")
	destroyHost(c, "h1")
	checkWhole(t, c.Billet("logs", "early"), "early\n")
}

func TestABackupCarriesFilesAndOutput(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 1})
	c.WriteFile("source", "from the laptop\n")
	job := c.WriteFile("job.yaml", `tasks:
  - {id: build, inputs: [source], outputs: [result], command: [sh, -c, "tr a-z A-Z <source | tee result"]}
  - {id: check, after: [build], zone: h2, inputs: [source, {task: build}], command: [cat, source, result]}
`)
	must := func(r harness.Result) {
		t.Helper()
		if r.Code != 0 {
			t.Fatalf("%+v", r)
		}
	}
	must(c.Billet("submit", job))
	c.AwaitState("build", api.Succeeded)
	awaitOutputSent(c, "h1")
	must(c.Billet("backup", c.Path("backup")))

	destroyHost(c, "h1")
	for _, w := range c.Workers {
		w.Kill()
	}
	c.Server.Kill()
	expect.NoError(t, os.RemoveAll(c.Path("store")))
	c.Server.Start()
	c.Reconnect()
	must(c.Billet("restore", c.Path("backup")))
	c.Workers[0].Start()
	c.AddAgent()

	c.AwaitState("check", api.Succeeded)
	checkWhole(t, c.Billet("logs", "check"), "from the laptop\nFROM THE LAPTOP\n")
	checkWhole(t, c.Billet("logs", "build"), "FROM THE LAPTOP\n")
	must(c.Billet("fetch", "build", "--to", c.Path("fetched")))
	if got := harness.ReadFile(t, c.Path("fetched/result")); got != "FROM THE LAPTOP\n" {
		t.Errorf("the fetched result is %q", got)
	}
}
