package tests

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
	"github.com/billet-sched/billet/pkg/bus"
)

func TestAForgottenFailureStillFailsItsContext(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1, workerFlags: []string{"--keep-for", "3s"}})
	bad, last := c.script("bad", "exit 1"), c.held("last")
	bad.Context, last.Context = "study", "study"
	c.submit(bad, last)
	eventually(t, func() error { return unless(c.billet("status", "bad").code != 0, "the failure is still kept") })
	c.release("last")
	if out := c.billet("wait", "--context", "study"); out.code != 1 || !strings.Contains(out.stderr, "1 of 2 tasks did not succeed") {
		t.Errorf("billet wait gives %+v", out)
	}
}

func TestRunTimeIsTheHostsOwn(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	submitted := time.Now()
	c.run(c.held("brief"))
	array := c.held("array")
	array.Count = 2
	c.submit(array)
	c.await("array.0", api.Running)
	c.await("array.1", api.Running)
	c.server.stop()
	for _, id := range []string{"brief", "array.0", "array.1"} {
		c.release(id)
		process := c.awaitMark("end", id)
		eventually(t, func() error { return unless(!process.alive(), "%s still runs", id) })
	}
	atMost := time.Since(submitted)
	// The outage is the input here: it lasts long enough to show in a time that includes it.
	const slack = time.Second
	time.Sleep(2 * slack)
	c.server.start()
	for _, id := range []string{"brief", "array"} {
		status := c.await(id, api.Succeeded)
		if ran := status.Ended.Sub(*status.Started); ran <= 0 || ran > atMost+slack {
			t.Errorf("%s ran for at most %s, and its status says %s", id, atMost, ran)
		}
	}
}

func TestAnUnknownRequestIsRejected(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	c.run(c.held("spared"))
	requests := []map[string]any{
		{"v": 1, "suspend": []string{"spared"}},
		{"v": 1, "cancel": []string{"spared"}, "only_if_pending": true},
		{"v": 1},
	}
	for _, request := range requests {
		_, err := c.js.Publish(c.context(), bus.Pool(api.DefaultPool).Control(clientName), codec.MustMarshal(request))
		must(t, err)
	}
	eventually(t, func() error {
		rejected := 0
		for _, e := range c.events() {
			if e.Kind == api.EventRejected && e.Request != 0 {
				rejected++
			}
		}
		return unless(rejected == len(requests), "%d requests are rejected", rejected)
	})
	c.finish("spared")
}

// The timeout command sends its signal twice.
func TestASignalThatComesTwiceStillCancelsTheTask(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	task := c.held("long")
	run := command(c.context(), "billet", append([]string{"run", "--server", c.url, "--id", "long", "--"}, task.Command...), c.environment())
	must(t, run.Start())
	c.awaitMark("start", "long")
	c.server.stop()
	// Two of one kind may merge on their way, and two kinds do not.
	must(t, run.Process.Signal(syscall.SIGTERM))
	must(t, run.Process.Signal(syscall.SIGINT))
	// The outage is the input here: the cancellation has to wait for its end.
	time.Sleep(2 * time.Second)
	c.server.start()
	c.await("long", api.Cancelled)
	_ = run.Wait() // It was interrupted.
}

// The submission is held up on its way, so the interrupt comes before its acknowledgement, and
// the worker has many more to decide before it.
func TestAnInterruptWhileSubmittingCancelsTheTask(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	task := c.held("hasty")
	run := command(c.context(), "billet", append([]string{"run", "--server", listener.Addr().String(), "--id", "hasty", "--"}, task.Command...), c.environment())
	var said bytes.Buffer
	run.Stderr = &said
	must(t, run.Start())
	near, err := listener.Accept()
	must(t, err)
	defer near.Close()
	far, err := net.Dial("tcp", strings.TrimPrefix(c.url, "nats://"))
	must(t, err)
	defer far.Close()
	go func() { _, _ = io.Copy(near, far) }() // It ends with the connections.

	sent := bufio.NewReader(near)
	for {
		line, err := sent.ReadBytes('\n')
		must(t, err)
		if bytes.Contains(line, []byte("PUB billet.default.submit.")) {
			must(t, run.Process.Signal(syscall.SIGINT))
			backlog := []byte(`{"tasks": [{"command": ["true"], "zone": "nowhere", "count": 200, "gang": "g"}]}`)
			for range 200 {
				must(t, c.nc.Publish(bus.Pool(api.DefaultPool).Submit("other"), backlog))
			}
			must(t, c.nc.Flush())
			go func() { _, _ = io.Copy(far, io.MultiReader(bytes.NewReader(line), sent)) }()
			break
		}
		_, err = far.Write(line)
		must(t, err)
	}
	_ = run.Wait() // The exit code is checked below.
	if code := run.ProcessState.ExitCode(); code != 130 || strings.Contains(said.String(), "no task") {
		t.Errorf("billet run exits with %d, and says: %s", code, &said)
	}
	c.await("hasty", api.Cancelled)
}

func TestAContextsVerdictSaysWhenAnotherOwnersTaskFailed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	c.billet("run", "--client", "ann", "--context", "bench", "--", "true")
	c.billet("run", "--client", "bob", "--context", "bench", "--", "false")
	if out := c.billet("wait", "--client", "ann", "--context", "bench"); out.code != 1 || !strings.Contains(out.stderr, "counting those that bob submitted") {
		t.Errorf("the other owner is told %+v", out)
	}
	if out := c.billet("wait", "--client", "bob", "--context", "bench"); out.code != 1 || strings.Contains(out.stderr, "counting") {
		t.Errorf("the task's owner is told %+v", out)
	}
}

func TestRunRefusesAUserThatWouldBeIgnored(t *testing.T) {
	t.Parallel()
	c := startCluster(t, setup{embedded: true, hosts: 1})
	if out := c.billet("run", "--user", "nobody", "--", "id"); out.code != 125 || out.stdout != "" || !strings.Contains(out.stderr, "--task-user") {
		t.Errorf("billet run --user gives %+v", out)
	}
}
