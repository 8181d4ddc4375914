package tests

import (
	"bytes"
	"errors"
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
	t      *testing.T
	cmd    *exec.Cmd
	stdout io.Reader
	read   bytes.Buffer
	stderr strings.Builder
}

func (c *cluster) billetCommand(subcommand string, args ...string) *exec.Cmd {
	return command(c.t.Context(), "billet", append([]string{subcommand, "--server", c.url, "--client", clientName}, args...), c.environment())
}

// attach starts billet run, and returns once the first byte of the task's output has come.
func (c *cluster) attach(task api.Task, flags ...string) *attached {
	c.t.Helper()
	a := &attached{t: c.t, cmd: c.billetCommand("run", slices.Concat([]string{"--id", task.ID}, flags, []string{"--"}, task.Command)...)}
	a.cmd.Stderr = &a.stderr
	var err error
	a.stdout, err = a.cmd.StdoutPipe()
	must(c.t, err)
	must(c.t, a.cmd.Start())
	_, err = io.CopyN(&a.read, a.stdout, 1)
	must(c.t, err)
	return a
}

// finish reads the rest.
func (a *attached) finish() result {
	a.t.Helper()
	if _, err := a.read.ReadFrom(a.stdout); err != nil {
		a.t.Error(err)
	}
	_ = a.cmd.Wait() // The result is in ProcessState.
	return result{a.read.String(), a.stderr.String(), a.cmd.ProcessState.ExitCode()}
}

func checkWhole(t *testing.T, r result, want string) {
	t.Helper()
	if r.code != 0 || r.stdout != want {
		t.Errorf("got %d of %d bytes, and exit code %d: %.500s", len(r.stdout), len(want), r.code, r.stderr)
	}
}

func TestOutputUnderDefaults(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})

	t.Run("run and logs copy every byte", func(t *testing.T) {
		c, want := c.in(t), numbers(6_500_000)
		checkWhole(t, c.billet("run", "--id", "long", "--", "seq", "6500000"), want)
		checkWhole(t, c.billet("logs", "long"), want)
		checkWhole(t, c.billet("logs", "--tail-bytes", "8", "long"), "6500000\n")
	})

	t.Run("the streams come in the order written", func(t *testing.T) {
		c := c.in(t)
		// Each line is written once the one before it is stored.
		c.submit(c.script("turns", `for n in 1 2 3; do
			echo out $n; until grep -qs $n ../stdout.0; do sleep 0.01; done
			echo err $n >&2; until grep -qs $n ../stderr.0; do sleep 0.01; done
		done`))
		c.await("turns", api.Succeeded)
		both, err := c.billetCommand("logs", "turns").CombinedOutput()
		if err != nil || string(both) != "out 1\nerr 1\nout 2\nerr 2\nout 3\nerr 3\n" {
			t.Errorf("logs printed %q: %v", both, err)
		}
	})

	t.Run("a child's output and results are waited for", func(t *testing.T) {
		c := c.in(t)
		late := c.script("late", `seq 3 | { while kill -0 $$ 2>/dev/null; do sleep 0.01; done; tee "$dir/late"; } &`)
		checkWhole(t, c.billet("run", append([]string{"--"}, late.Command...)...), numbers(3))
		if got := readFile(t, c.path("late")); got != numbers(3) {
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
			cmd := c.in(t).billetCommand("run", "--", "sh", "-c", script)
			var stderr strings.Builder
			cmd.Stdout, cmd.Stderr = full, &stderr
			if err := cmd.Run(); cmd.ProcessState.ExitCode() != 125 || !strings.Contains(stderr.String(), "no space") {
				t.Errorf("%s: %v: %s", script, err, &stderr)
			}
		}
	})
}

func TestOutputPastItsLimit(t *testing.T) {
	t.Parallel()
	const limit, last = 1 << 20, 2_000_000
	c := startCluster(t, setup{embedded: true, hosts: 1, agentFlags: []string{"--output-limit", "1Mi"}})
	want := numbers(last)
	flood := func(id string) api.Task { return c.script(id, fmt.Sprint("mark start; seq ", last, "; mark end")) }
	awaitFull := func(id string, attempt int) {
		eventually(t, func() error {
			var kept strings.Builder
			_, err := c.client.Output(c.context(), id, &kept, io.Discard, client.OutputOptions{Attempt: attempt, Tail: limit})
			return unless(kept.Len() >= limit/2, "the host has %d bytes of %s: %v", kept.Len(), id, err)
		})
	}

	// A reader that pauses holds the task, through a restart of the agent and for longer than a
	// task waits for an unknown follower, as the detached task shows by ending.
	paused := c.attach(flood("paused"))
	awaitFull("paused", 1)
	c.agents["h1"].kill()
	c.agents["h1"].start()
	c.submit(flood("detached"))
	c.await("detached", api.Succeeded)
	if len(c.marks().where("end", "paused")) > 0 {
		t.Error("the task has ended while its reader paused")
	}
	checkWhole(t, paused.finish(), want)

	r := c.billet("logs", "detached")
	missing := fmt.Sprintf("%d bytes are missing", len(want)-len(r.stdout))
	if r.code != 1 || !strings.HasPrefix(r.stdout, numbers(1000)) || !strings.HasSuffix(r.stdout, want[len(want)-limit/2:]) ||
		len(r.stdout) > limit || !strings.Contains(r.stderr, missing) || strings.Count(r.stderr, "were dropped") != 1 {
		t.Errorf("logs gave %d bytes and exit code %d: %s", len(r.stdout), r.code, r.stderr)
	}

	// The reader is still on the first attempt when the second has filled its limit.
	retried := c.attach(c.script("retried", fmt.Sprint(`[ $BILLET_ATTEMPT = 2 ] && exec seq `, last, `; seq 100000; exit 1`)), "--retries", "1")
	awaitFull("retried", 2)
	c.submit(flood("later"))
	c.await("later", api.Succeeded)
	checkWhole(t, retried.finish(), numbers(100_000)+want)
}

func TestTaskOutlivesItsFollowerWhichThenExits125(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, agentFlags: []string{"--output-limit", "1Mi"}})
	frozen := c.attach(api.Task{ID: "flood", Command: []string{"seq", "2000000"}})
	must(t, frozen.cmd.Process.Signal(syscall.SIGSTOP))
	c.await("flood", api.Succeeded)
	must(t, frozen.cmd.Process.Signal(syscall.SIGCONT))
	if r := frozen.finish(); r.code != 125 || !strings.Contains(r.stderr, "bytes are missing") {
		t.Errorf("run gave %d bytes and exit code %d: %s", len(r.stdout), r.code, r.stderr)
	}
}

func TestLaggingFollowerOutlastsItsAgentAndItsTask(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, workerFlags: []string{"--keep-for", "5s"}})
	lagging := c.attach(api.Task{ID: "short", Command: []string{"seq", "2000000"}})
	eventually(t, func() error {
		_, err := c.client.Status(c.context(), "short")
		return unless(errors.Is(err, client.ErrNotFound), "the pool still has the task: %v", err)
	})
	c.agents["h1"].kill()
	requests, err := c.nc.SubscribeSync(pool.Output("h1"))
	must(t, err)
	must(t, c.nc.Flush())
	finished := make(chan result, 1)
	go func() { finished <- lagging.finish() }()
	for reads := 0; reads < 3; {
		msg, err := requests.NextMsg(patience)
		must(t, err)
		var request protocol.OutputRequest
		must(t, codec.Unmarshal(msg.Data, &request))
		if !request.Reader.Renew {
			reads++
		}
	}
	c.agents["h1"].start()
	checkWhole(t, <-finished, numbers(2_000_000))
}

func TestRunSucceedsWithARetryThatReplacesALostHost(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 2, workerFlags: []string{"--host-timeout", "3s"}})
	run := c.attach(c.script("moved", `echo try $BILLET_ATTEMPT; mark start; [ $BILLET_ATTEMPT = 2 ] || hold`), "--retries", "1")
	c.await("moved", api.Running)
	c.killHost(c.awaitMark("start", "moved").host)
	r := run.finish()
	if checkWhole(t, r, "try 1\ntry 2\n"); !strings.Contains(r.stderr, "earlier attempt may be missing") {
		t.Errorf("run said %q", r.stderr)
	}
}
