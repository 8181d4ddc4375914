package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
)

// numbers is what seq prints.
func numbers(last int) string {
	var text []byte
	for n := 1; n <= last; n++ {
		text = append(strconv.AppendInt(text, int64(n), 10), '\n')
	}
	return string(text)
}

// attached is a billet command whose standard output the test reads at its own pace.
type attached struct {
	t      testing.TB
	cmd    *exec.Cmd
	stdout io.Reader
	read   bytes.Buffer
	stderr strings.Builder
}

// attach starts billet run, and returns once the first byte of the task's output has come.
func attach(c *harness.Cluster, task api.Task, flags ...string) *attached {
	c.T.Helper()
	a := &attached{
		t:   c.T,
		cmd: c.BilletCommand("run", slices.Concat([]string{"--id", task.ID}, flags, []string{"--"}, task.Command)...),
	}
	a.cmd.Stderr = &a.stderr
	var err error
	a.stdout, err = a.cmd.StdoutPipe()
	expect.NoError(c.T, err)
	expect.NoError(c.T, a.cmd.Start())
	_, err = io.CopyN(&a.read, a.stdout, 1)
	expect.NoError(c.T, err)
	return a
}

// finish reads the rest.
func (a *attached) finish() harness.Result {
	a.t.Helper()
	if _, err := a.read.ReadFrom(a.stdout); err != nil {
		a.t.Error(err)
	}
	_ = a.cmd.Wait() // The result is in ProcessState.
	return harness.Result{Stdout: a.read.String(), Stderr: a.stderr.String(), Code: a.cmd.ProcessState.ExitCode()}
}

func checkWhole(t *testing.T, r harness.Result, want string) {
	t.Helper()
	if r.Code != 0 || r.Stdout != want {
		t.Errorf("got %d of %d bytes, and exit code %d: %.500s", len(r.Stdout), len(want), r.Code, r.Stderr)
	}
}

func TestOutputUnderDefaults(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})

	t.Run("run and logs copy every byte", func(t *testing.T) {
		c := c.For(t)
		want := numbers(6_500_000)
		checkWhole(t, c.Billet("run", "--id", "long", "--", "seq", "6500000"), want)
		checkWhole(t, c.Billet("logs", "long"), want)
		checkWhole(t, c.Billet("logs", "--tail-bytes", "8", "long"), "6500000\n")
	})

	t.Run("the streams come in the order written", func(t *testing.T) {
		c := c.For(t)
		printInTurns(c, "turns", "out 1", "err 1", "out 2", "err 2", "out 3", "err 3")
		c.AwaitState("turns", api.Succeeded)
		both, err := c.BilletCommand("logs", "turns").CombinedOutput()
		if err != nil || string(both) != "out 1\nerr 1\nout 2\nerr 2\nout 3\nerr 3\n" {
			t.Errorf("logs printed %q: %v", both, err)
		}
	})

	t.Run("a child's output and results are waited for", func(t *testing.T) {
		c := c.For(t)
		late := c.ScriptTask("late", `seq 3 | { while kill -0 $$ 2>/dev/null; do sleep 0.01; done; tee "$dir/late"; } &`)
		checkWhole(t, c.Billet("run", append([]string{"--"}, late.Command...)...), numbers(3))
		if got := harness.ReadFile(t, c.Path("late")); got != numbers(3) {
			t.Errorf("the child wrote %q", got)
		}
	})

	t.Run("a failed write is no success", func(t *testing.T) {
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		if err != nil {
			need.Lacks(t, "/dev/full")
		}
		defer full.Close()
		for _, script := range []string{"echo short", "echo endless; exec sleep 600"} {
			cmd := c.For(t).BilletCommand("run", "--", "sh", "-c", script)
			var stderr strings.Builder
			cmd.Stdout = full
			cmd.Stderr = &stderr
			if err := cmd.Run(); cmd.ProcessState.ExitCode() != 125 || !strings.Contains(stderr.String(), "no space") {
				t.Errorf("%s: %v: %s", script, err, &stderr)
			}
		}
	})
}

func TestOutputPastItsLimit(t *testing.T) {
	t.Parallel()
	const limit, last = 1 << 20, 2_000_000
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--output-limit", "1Mi"}})
	want := numbers(last)
	flood := func(id string) api.Task { return c.ScriptTask(id, fmt.Sprint("mark start; seq ", last, "; mark end")) }
	awaitFull := func(id string, attempt int) {
		expect.Eventually(t, func() error {
			var kept strings.Builder
			_, err := c.Client.Output(c.Context(), id, &kept, io.Discard, client.OutputOptions{Attempt: attempt, Tail: limit})
			return expect.That(kept.Len() >= limit/2, "the host has %d bytes of %s: %v", kept.Len(), id, err)
		})
	}

	// A reader that pauses holds the task, through a restart of the agent and for longer than a
	// task waits for an unknown follower, as the detached task shows by ending.
	paused := attach(c, flood("paused"))
	awaitFull("paused", 1)
	c.Agents["h1"].Kill()
	c.Agents["h1"].Start()
	c.Submit(flood("detached"))
	c.AwaitState("detached", api.Succeeded)
	if len(c.Marks().Where("end", "paused")) > 0 {
		t.Error("the task has ended while its reader paused")
	}
	checkWhole(t, paused.finish(), want)

	r := c.Billet("logs", "detached")
	missing := fmt.Sprintf("%d bytes are missing", len(want)-len(r.Stdout))
	if r.Code != 1 || !strings.HasPrefix(r.Stdout, numbers(1000)) || !strings.HasSuffix(r.Stdout, want[len(want)-limit/2:]) ||
		len(r.Stdout) > limit || !strings.Contains(r.Stderr, missing) || strings.Count(r.Stderr, "were dropped") != 1 {
		t.Errorf("logs gave %d bytes and exit code %d: %s", len(r.Stdout), r.Code, r.Stderr)
	}

	// The reader is still on the first attempt when the second has filled its limit.
	script := fmt.Sprintf(`[ $BILLET_ATTEMPT = 2 ] && exec seq %d; seq 100000; exit 1`, last)
	retried := attach(c, c.ScriptTask("retried", script), "--retries", "1")
	awaitFull("retried", 2)
	c.Submit(flood("later"))
	c.AwaitState("later", api.Succeeded)
	checkWhole(t, retried.finish(), numbers(100_000)+want)
}

func TestTaskOutlivesItsFollowerWhichThenExits125(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--output-limit", "1Mi"}})
	frozen := attach(c, api.Task{ID: "flood", Command: []string{"seq", "2000000"}})
	expect.NoError(t, frozen.cmd.Process.Signal(syscall.SIGSTOP))
	c.AwaitState("flood", api.Succeeded)
	expect.NoError(t, frozen.cmd.Process.Signal(syscall.SIGCONT))
	if r := frozen.finish(); r.Code != 125 || !strings.Contains(r.Stderr, "bytes are missing") {
		t.Errorf("run gave %d bytes and exit code %d: %s", len(r.Stdout), r.Code, r.Stderr)
	}
}

func TestLaggingFollowerOutlastsItsAgentAndItsTask(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, WorkerFlags: []string{"--keep-for", "5s"}})
	lagging := attach(c, api.Task{ID: "short", Command: []string{"seq", "2000000"}})
	awaitForgotten(c, "short")
	c.Agents["h1"].Kill()
	requests, err := c.NC.SubscribeSync(pool.Output("h1"))
	expect.NoError(t, err)
	expect.NoError(t, c.NC.Flush())
	finished := make(chan harness.Result, 1)
	go func() { finished <- lagging.finish() }()
	for reads := 0; reads < 3; {
		msg, err := requests.NextMsg(expect.Timeout)
		expect.NoError(t, err)
		var request protocol.OutputRequest
		expect.NoError(t, codec.Unmarshal(msg.Data, &request))
		if !request.Reader.Renew {
			reads++
		}
	}
	c.Agents["h1"].Start()
	checkWhole(t, <-finished, numbers(2_000_000))
}

func TestRunSucceedsWithARetryThatReplacesALostHost(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 2, WorkerFlags: []string{"--host-timeout", "3s"}})
	run := attach(c, c.ScriptTask("moved", `echo try $BILLET_ATTEMPT; mark start; [ $BILLET_ATTEMPT = 2 ] || hold`), "--retries", "1")
	c.AwaitState("moved", api.Running)
	c.KillHost(c.AwaitMark("start", "moved").Host)
	r := run.finish()
	checkWhole(t, r, "try 1\ntry 2\n")
	if !strings.Contains(r.Stderr, "earlier attempt may be missing") {
		t.Errorf("run said %q", r.Stderr)
	}
}

// printInTurns runs a task that prints lines to stdout and stderr in turn, each once the one before it is stored.
func printInTurns(c *harness.Cluster, id string, lines ...string) {
	c.T.Helper()
	var script string
	for i, line := range lines {
		script += fmt.Sprintf(`echo %s >&%d; until [ -e "$dir/stored-%s-%d" ]; do sleep 0.01; done; `, line, i%2+1, id, i)
	}
	c.Submit(c.ScriptTask(id, script))
	for i := range lines {
		expect.Eventually(c.T, func() error {
			var both strings.Builder
			_, err := c.Client.Output(c.Context(), id, &both, &both, client.OutputOptions{})
			return expect.That(strings.Count(both.String(), "\n") > i, "%s has printed %q: %v", id, &both, err)
		})
		c.WriteFile(fmt.Sprint("stored-", id, "-", i), "")
	}
}
