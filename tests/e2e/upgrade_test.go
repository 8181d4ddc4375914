package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// counting prints numbers on both streams until it is released, notes the last, and exits with 7.
const counting = `mark start; n=0
until [ -e "$dir/release-$BILLET_TASK" ]; do
	[ -e "$tester" ] || exit 1
	n=$((n + 1)); echo "out $n"; echo "err $n" >&2; sleep 0.05
done
echo $n >"$dir/count-$BILLET_TASK"; exit 7`

// TestUpgrade follows docs/operations.md, from a set-up, three schedulers and two agents of the last release.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	c := harness.StartReleased(t)
	ann := []string{"--creds", c.Creds("clients/ann")}
	billet := func(program, subcommand string, args ...string) harness.Result {
		return c.Run(program, slices.Concat([]string{subcommand}, ann, args)...)
	}
	// serves runs a task on each host, for the released command or for this one.
	serves := func(when, program string) {
		t.Helper()
		for _, host := range []string{"h1", "h2"} {
			c.Retry(func() error { return c.Client.Ping(c.Context()) })
			r := billet(program, "run", "--zone", host, "--", "sh", "-c", "echo $BILLET_HOST; exit 3")
			if r.Code != 3 || r.Stdout != host+"\n" {
				t.Fatalf("%s, %s run gave %+v", when, program, r)
			}
		}
	}

	attached := c.Launch("attached", harness.Released+"billet", slices.Concat(
		[]string{"run"}, ann, []string{"--id", "attached", "--zone", "h1", "--"}, c.ScriptTask("attached", counting).Command))
	c.AwaitMark("start", "attached")
	c.StartTask(harness.OnHost("h2", c.ScriptTask("detached", counting)))
	sequel := c.QuickTask("sequel")
	sequel.After = []string{"gate"}
	c.Submit(c.HeldTask("gate"), sequel)
	c.MustRun(harness.Released+"billet", "backup", "--creds", c.Creds("servers/n1/worker"), c.Path("pool.backup"))

	// The writer goes last. A restart can move the writing, but only to another released scheduler.
	for left := slices.Clone(c.Workers); len(left) > 0; {
		writer := c.Writer()
		next := slices.IndexFunc(left, func(p *harness.Process) bool { return p != writer || len(left) == 1 })
		if !slices.Contains(left, writer) {
			t.Fatalf("%s writes while %d released schedulers are left", writer.Name, len(left))
		}
		left[next].Upgrade()
		c.AwaitWorkers()
		serves("with "+left[next].Name+" upgraded", harness.Released+"billet")
		left = slices.Delete(left, next, next+1)
	}

	c.MustRun("billet", slices.Concat([]string{"run"}, ann, []string{
		"--detach", "--id", "picky", "--lost-after", "1m", "--", "true",
	})...)
	if why := billet("billet", "why", "picky", "-o", "json"); !strings.Contains(why.Stdout, "missing-feature") {
		t.Errorf("with released agents alone, billet why gave %+v", why)
	}
	serves("with released agents", "billet")
	c.AwaitState("picky", api.Pending)
	c.Agents["h1"].Upgrade()
	if host := c.AwaitState("picky", api.Succeeded).Host; host != "h1" {
		t.Errorf("the task that needs a new agent ran on %s", host)
	}
	serves("with one agent upgraded", harness.Released+"billet")
	c.Agents["h2"].Upgrade()
	serves("with all upgraded", "billet")

	attached.ExitExpected = true
	c.Release("attached", "detached")
	c.Finish("gate")
	c.AwaitState("sequel", api.Succeeded)
	for _, id := range []string{"attached", "detached"} {
		if s := c.AwaitState(id, api.Failed); s.Attempt != 1 || s.ExitCode == nil || *s.ExitCode != 7 {
			t.Errorf("%s ended as %+v", id, s)
		}
		for _, program := range []string{harness.Released + "billet", "billet"} {
			r := billet(program, "logs", id)
			if r.Code != 0 {
				t.Errorf("%s logs %s gave %d: %.500s", program, id, r.Code, r.Stderr)
			}
			checkCounted(c.Cluster, id, program+" logs", r.Stdout+r.Stderr)
		}
	}
	expect.Eventually(t, func() error { return expect.That(!attached.Running(), "the released billet run has not ended") })
	if code := attached.Cmd.ProcessState.ExitCode(); code != 7 {
		t.Errorf("the released billet run ended with %d", code)
	}
	checkCounted(c.Cluster, "attached", "the released billet run", attached.Log())

	// The pool's buckets were made in memory, where two servers of three would not do.
	c.AwaitStreamReplicas(3)
	c.Workers[2].Stop()
	c.Workers[1].Stop()
	c.Workers[1].Start()
	c.Submit(c.QuickTask("after"))
	c.AwaitState("after", api.Succeeded)
}

// checkCounted expects every number that a counting task printed, once and in order.
func checkCounted(c *harness.Cluster, id, source, output string) {
	c.T.Helper()
	last := strings.TrimSpace(harness.ReadFile(c.T, c.Path("count-"+id)))
	for _, stream := range []string{"out", "err"} {
		n := 0
		for line := range strings.Lines(output) {
			if !strings.HasPrefix(line, stream+" ") {
				continue
			}
			n++
			if want := fmt.Sprintln(stream, n); line != want {
				c.T.Fatalf("%s of %s has %q in place of %q", source, id, line, want)
			}
		}
		if fmt.Sprint(n) != last {
			c.T.Errorf("%s of %s has %d of %s lines of std%s", source, id, n, last, stream)
		}
	}
}

func TestAFreeLeaseIsLeftToReleasedWorkers(t *testing.T) {
	t.Parallel()
	harness.BuildReleased(t)
	c := harness.StartServer(t, "", "")
	for _, name := range []string{"first", "second"} {
		c.Workers = append(c.Workers, c.Launch(name, harness.Released+"scheduler", []string{"--server", c.URL}))
		c.AwaitWorkers()
	}
	first := c.Workers[0]
	second := c.Workers[1]
	upgraded := c.AddWorker()
	c.AwaitWorkers()
	lease, err := c.JS.KeyValue(c.Context(), "billet_default_lease")
	expect.NoError(t, err)

	second.Pause()
	first.Stop()
	expect.Eventually(t, func() error {
		_, err := lease.Get(c.Context(), "waiting")
		return err
	})
	second.Resume()
	if writer := c.Writer(); writer != second {
		t.Fatalf("%s took the lease", writer.Name)
	}
	second.Stop()
	if writer := c.Writer(); writer != upgraded {
		t.Fatalf("%s took the lease", writer.Name)
	}
	c.Submit(c.QuickTask("accepted"))
}

// The released schedulers are stopped together, and only two of the servers come back at first.
func TestAReleasedPoolIsCarriedOverByTwoServers(t *testing.T) {
	t.Parallel()
	c := harness.StartReleased(t)
	c.StartTask(c.HeldTask("through"))
	for _, w := range c.Workers {
		w.Stop()
		w.Program = "scheduler"
	}
	c.Workers[0].Start()
	c.Workers[1].Start()
	c.Finish("through")
	c.Workers[2].Start()
	c.AwaitStreamReplicas(3)
}
