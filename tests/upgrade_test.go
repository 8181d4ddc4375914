package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// counting prints numbers on both streams until it is released, notes the last, and exits with 7.
const counting = `mark start; n=0
until [ -e "$dir/release-$BILLET_TASK" ]; do
	kill -0 "$tester" || exit 1
	n=$((n + 1)); echo "out $n"; echo "err $n" >&2; sleep 0.05
done
echo $n >"$dir/count-$BILLET_TASK"; exit 7`

// TestUpgrade follows docs/operations.md, from a set-up, three schedulers and two agents of the last release.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	needReleased(t)
	c := startReleased(t)
	ann := []string{"--creds", c.creds("clients/ann")}
	billet := func(program, subcommand string, args ...string) result {
		return c.exec(program, slices.Concat([]string{subcommand}, ann, args)...)
	}
	// serves runs a task on each host, for the released command or for this one.
	serves := func(when, program string) {
		t.Helper()
		for _, host := range []string{"h1", "h2"} {
			c.persist(func() error { return c.client.Ping(c.context()) })
			r := billet(program, "run", "--zone", host, "--", "sh", "-c", "echo $BILLET_HOST; exit 3")
			if r.code != 3 || r.stdout != host+"\n" {
				t.Fatalf("%s, %s run gave %+v", when, program, r)
			}
		}
	}

	attached := c.launch("attached", released+"billet", slices.Concat(
		[]string{"run"}, ann, []string{"--id", "attached", "--zone", "h1", "--"}, c.script("attached", counting).Command))
	c.awaitMark("start", "attached")
	c.run(on("h2", c.script("detached", counting)))
	sequel := c.quick("sequel")
	sequel.After = []string{"gate"}
	c.submit(c.held("gate"), sequel)
	c.succeed(released+"billet", "backup", "--creds", c.creds("servers/n1/worker"), c.path("pool.backup"))

	// The writer goes last. A restart can move the writing, but only to another released scheduler.
	for left := slices.Clone(c.workers); len(left) > 0; {
		writer := c.writer()
		next := slices.IndexFunc(left, func(p *process) bool { return p != writer || len(left) == 1 })
		if !slices.Contains(left, writer) {
			t.Fatalf("%s writes while %d released schedulers are left", writer.name, len(left))
		}
		left[next].upgrade()
		c.awaitWorkers()
		serves("with "+left[next].name+" upgraded", released+"billet")
		left = slices.Delete(left, next, next+1)
	}

	c.succeed("billet", slices.Concat([]string{"run"}, ann, []string{"--detach", "--id", "picky", "--lost-after", "1m", "--", "true"})...)
	if why := billet("billet", "why", "picky", "-o", "json"); !strings.Contains(why.stdout, "missing-feature") {
		t.Errorf("with released agents alone, billet why gave %+v", why)
	}
	serves("with released agents", "billet")
	c.await("picky", api.Pending)
	c.agents["h1"].upgrade()
	if host := c.await("picky", api.Succeeded).Host; host != "h1" {
		t.Errorf("the task that needs a new agent ran on %s", host)
	}
	serves("with one agent upgraded", released+"billet")
	c.agents["h2"].upgrade()
	serves("with all upgraded", "billet")

	attached.dismissed = true
	c.release("attached", "detached")
	c.finish("gate")
	c.await("sequel", api.Succeeded)
	for _, id := range []string{"attached", "detached"} {
		if s := c.await(id, api.Failed); s.Attempt != 1 || s.ExitCode == nil || *s.ExitCode != 7 {
			t.Errorf("%s ended as %+v", id, s)
		}
		for _, program := range []string{released + "billet", "billet"} {
			r := billet(program, "logs", id)
			if r.code != 0 {
				t.Errorf("%s logs %s gave %d: %.500s", program, id, r.code, r.stderr)
			}
			c.checkCounted(id, program+" logs", r.stdout+r.stderr)
		}
	}
	eventually(t, func() error { return unless(!attached.running(), "the released billet run has not ended") })
	if code := attached.cmd.ProcessState.ExitCode(); code != 7 {
		t.Errorf("the released billet run ended with %d", code)
	}
	c.checkCounted("attached", "the released billet run", attached.log())

	// The pool's buckets were made in memory, where two servers of three would not do.
	c.awaitCopies(3)
	c.workers[2].stop()
	c.workers[1].stop()
	c.workers[1].start()
	c.submit(c.quick("after"))
	c.await("after", api.Succeeded)
}

// checkCounted expects every number that a counting task printed, once and in order.
func (c *cluster) checkCounted(id, source, output string) {
	c.t.Helper()
	last := strings.TrimSpace(readFile(c.t, c.path("count-"+id)))
	for _, stream := range []string{"out", "err"} {
		n := 0
		for line := range strings.Lines(output) {
			if !strings.HasPrefix(line, stream+" ") {
				continue
			}
			n++
			if want := fmt.Sprintln(stream, n); line != want {
				c.t.Fatalf("%s of %s has %q in place of %q", source, id, line, want)
			}
		}
		if fmt.Sprint(n) != last {
			c.t.Errorf("%s of %s has %d of %s lines of std%s", source, id, n, last, stream)
		}
	}
}

// startReleased returns a pool in which all but the test's own client is of the last release.
func startReleased(t *testing.T) secured {
	t.Helper()
	c := secured{cluster: newCluster(t, setup{})}
	var addresses, routes []string
	for range 3 {
		addresses, routes = append(addresses, reserveAddress(t)), append(routes, reserveAddress(t))
	}
	c.url = "tls://" + strings.Join(addresses, ",tls://")
	c.succeed(released+"billet", "setup", c.path("secure"), "--servers", strings.Join(addresses, ","), "--hosts", "h1,h2", "--submitters", "ann")
	for i, route := range routes {
		name := fmt.Sprint("n", i+1)
		c.workers = append(c.workers, c.launch(name, released+"scheduler", []string{
			"--embedded", "--setup", c.path("secure/servers/" + name), "--data-dir", c.path(name),
			"--cluster-listen", route, "--routes", strings.Join(routes, ","),
		}))
	}
	c.awaitWorkers()
	for _, id := range []string{"h1", "h2"} {
		c.agents[id] = c.launch(id, released+"runtime-agent", c.agentArgs(id, id))
	}
	var err error
	c.nc = c.dial(c.url, "servers/n1/worker", bus.AsClient("watcher"))
	c.js, err = jetstream.New(c.nc)
	must(t, err)
	c.client = c.as("ann")
	for id := range c.agents {
		c.awaitHost(id, api.HostUp)
	}
	return c
}

func TestAFreeLeaseIsLeftToReleasedWorkers(t *testing.T) {
	t.Parallel()
	needReleased(t)
	c := startServer(t, "", "")
	for _, name := range []string{"first", "second"} {
		c.workers = append(c.workers, c.launch(name, released+"scheduler", []string{"--server", c.url}))
		c.awaitWorkers()
	}
	first, second, upgraded := c.workers[0], c.workers[1], c.addWorker()
	c.awaitWorkers()
	lease, err := c.js.KeyValue(c.context(), "billet_default_lease")
	must(t, err)

	second.pause()
	first.stop()
	eventually(t, func() error {
		_, err := lease.Get(c.context(), "waiting")
		return err
	})
	second.resume()
	if writer := c.writer(); writer != second {
		t.Fatalf("%s took the lease", writer.name)
	}
	second.stop()
	if writer := c.writer(); writer != upgraded {
		t.Fatalf("%s took the lease", writer.name)
	}
	c.submit(c.quick("accepted"))
}

// The released schedulers are stopped together, and only two of the servers come back at first.
func TestAReleasedPoolIsCarriedOverByTwoServers(t *testing.T) {
	t.Parallel()
	needReleased(t)
	c := startReleased(t)
	c.run(c.held("through"))
	for _, w := range c.workers {
		w.stop()
		w.program = "scheduler"
	}
	c.workers[0].start()
	c.workers[1].start()
	c.finish("through")
	c.workers[2].start()
	c.awaitCopies(3)
}
