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

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// The timeout command sends its signal twice.
func TestASignalThatComesTwiceStillCancelsTheTask(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	task := c.HeldTask("long")
	run := c.Launch("run", "billet", append([]string{"run", "--server", c.URL, "--id", "long", "--"}, task.Command...))
	run.ExitExpected = true
	c.AwaitMark("start", "long")
	c.Server.Stop()
	signalled := time.Now()
	// Two of one kind may merge on their way, and two kinds do not.
	expect.NoError(t, run.Cmd.Process.Signal(syscall.SIGTERM))
	expect.NoError(t, run.Cmd.Process.Signal(syscall.SIGINT))
	expect.Eventually(t, func() error {
		return expect.That(strings.Contains(run.Log(), "cancelling task long"), "billet run has said %q", run.Log())
	})
	// A repeat can also come after the command has acted. Past 300 ms it would rightly end the
	// command, so a machine that is too slow leaves it out.
	if time.Since(signalled) < 100*time.Millisecond {
		expect.NoError(t, run.Cmd.Process.Signal(syscall.SIGTERM))
	}
	// The server is down, so the task is cancelled only if the command outlives every signal.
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
