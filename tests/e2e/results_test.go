package e2e

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

func TestAForgottenFailureStillFailsItsContext(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--keep-for", "3s"}})
	bad := c.ScriptTask("bad", "exit 1")
	last := c.HeldTask("last")
	bad.Context = "study"
	last.Context = "study"
	c.Submit(bad, last)
	expect.Eventually(t, func() error { return expect.That(c.Billet("status", "bad").Code != 0, "the failure is still kept") })
	c.Release("last")
	out := c.Billet("wait", "--context", "study")
	if out.Code != 1 || !strings.Contains(out.Stderr, "1 of 2 tasks did not succeed") {
		t.Errorf("billet wait gives %+v", out)
	}
}

func TestRunTimeIsTheHostsOwn(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	submitted := time.Now()
	c.StartTask(c.HeldTask("brief"))
	array := c.HeldTask("array")
	array.Count = 2
	c.Submit(array)
	c.AwaitState("array.0", api.Running)
	c.AwaitState("array.1", api.Running)
	c.Server.Stop()
	for _, id := range []string{"brief", "array.0", "array.1"} {
		c.Release(id)
		process := c.AwaitMark("end", id)
		expect.Eventually(t, func() error { return expect.That(!process.Alive(), "%s still runs", id) })
	}
	atMost := time.Since(submitted)
	// The outage is the input here: it lasts long enough to show in a time that includes it.
	const slack = time.Second
	time.Sleep(2 * slack)
	c.Server.Start()
	for _, id := range []string{"brief", "array"} {
		status := c.AwaitState(id, api.Succeeded)
		if ran := status.Ended.Sub(*status.Started); ran <= 0 || ran > atMost+slack {
			t.Errorf("%s ran for at most %s, and its status says %s", id, atMost, ran)
		}
	}
}

func TestAnUnknownRequestIsRejected(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.StartTask(c.HeldTask("spared"))
	requests := []map[string]any{
		{"v": 1, "suspend": []string{"spared"}},
		{"v": 1, "cancel": []string{"spared"}, "only_if_pending": true},
		{"v": 1},
	}
	for _, request := range requests {
		_, err := c.JS.Publish(c.Context(), pool.Control(harness.ClientName), codec.MustMarshal(request))
		expect.NoError(t, err)
	}
	expect.Eventually(t, func() error {
		rejected := 0
		for _, e := range c.Events() {
			if e.Kind == api.EventRejected && e.Request != 0 {
				rejected++
			}
		}
		return expect.That(rejected == len(requests), "%d requests are rejected", rejected)
	})
	c.Finish("spared")
}

// The timeout command sends its signal twice.
func TestASignalThatComesTwiceStillCancelsTheTask(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	task := c.HeldTask("long")
	run := c.Launch("run", "billet", append([]string{"run", "--server", c.URL, "--id", "long", "--"}, task.Command...))
	run.ExitExpected = true
	c.AwaitMark("start", "long")
	c.Server.Stop()
	// Two of one kind may merge on their way, and two kinds do not.
	expect.NoError(t, run.Cmd.Process.Signal(syscall.SIGTERM))
	expect.NoError(t, run.Cmd.Process.Signal(syscall.SIGINT))
	expect.Eventually(t, func() error {
		return expect.That(strings.Contains(run.Log(), "cancelling task long"), "billet run has said %q", run.Log())
	})
	// The server is down, so the task is cancelled only if the command outlives both signals.
	c.Server.Start()
	c.AwaitState("long", api.Cancelled)
}

// The submission is held up on its way, so the interrupt comes before its acknowledgement, and
// the worker has many more to decide before it.
func TestAnInterruptWhileSubmittingCancelsTheTask(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer listener.Close()
	task := c.HeldTask("hasty")
	run := c.BilletCommand("run", append([]string{"--server", listener.Addr().String(), "--id", "hasty", "--"}, task.Command...)...)
	var said bytes.Buffer
	run.Stderr = &said
	expect.NoError(t, run.Start())
	near, err := listener.Accept()
	expect.NoError(t, err)
	defer near.Close()
	far, err := net.Dial("tcp", strings.TrimPrefix(c.URL, "nats://"))
	expect.NoError(t, err)
	defer far.Close()
	go func() { _, _ = io.Copy(near, far) }() // It ends with the connections.

	sent := bufio.NewReader(near)
	for {
		line, err := sent.ReadBytes('\n')
		expect.NoError(t, err)
		if bytes.Contains(line, []byte("PUB billet.default.submit.")) {
			expect.NoError(t, run.Process.Signal(syscall.SIGINT))
			backlog := []byte(`{"tasks": [{"command": ["true"], "zone": "nowhere", "count": 200, "gang": "g"}]}`)
			for range 200 {
				expect.NoError(t, c.NC.Publish(pool.Submit("other"), backlog))
			}
			expect.NoError(t, c.NC.Flush())
			go func() { _, _ = io.Copy(far, io.MultiReader(bytes.NewReader(line), sent)) }()
			break
		}
		_, err = far.Write(line)
		expect.NoError(t, err)
	}
	_ = run.Wait() // The exit code is checked below.
	if code := run.ProcessState.ExitCode(); code != 130 || strings.Contains(said.String(), "no task") {
		t.Errorf("billet run exits with %d, and says: %s", code, &said)
	}
	c.AwaitState("hasty", api.Cancelled)
}

func TestAContextsVerdictSaysWhenAnotherOwnersTaskFailed(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	c.Billet("run", "--client", "ann", "--context", "bench", "--", "true")
	c.Billet("run", "--client", "bob", "--context", "bench", "--", "false")
	out := c.Billet("wait", "--client", "ann", "--context", "bench")
	if out.Code != 1 || !strings.Contains(out.Stderr, "counting those that bob submitted") {
		t.Errorf("the other owner is told %+v", out)
	}
	if out := c.Billet("wait", "--client", "bob", "--context", "bench"); out.Code != 1 || strings.Contains(out.Stderr, "counting") {
		t.Errorf("the task's owner is told %+v", out)
	}
}

func TestRunRefusesAUserThatWouldBeIgnored(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	out := c.Billet("run", "--user", "nobody", "--", "id")
	if out.Code != 125 || out.Stdout != "" || !strings.Contains(out.Stderr, "--task-user") {
		t.Errorf("billet run --user gives %+v", out)
	}
}
