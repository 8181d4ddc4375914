package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent/storeclient"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// shellCommand returns a script that runs in the cluster's directory, and in which billet reaches the cluster.
func shellCommand(c *harness.Cluster, script string) *exec.Cmd {
	env := append(c.Environment(), "NATS_URL="+c.URL, "TERM=vt220", "PS1=local> ", "dir="+c.Dir)
	define := `billet() { command billet --client ` + harness.ClientName + ` "$@"; }` + "\n"
	cmd := harness.Command(c.Context(), "/bin/sh", []string{"-c", define + script}, env)
	cmd.Dir = c.Dir
	cmd.WaitDelay = expect.Timeout
	return cmd
}

// checkScript checks all that a script prints to both streams.
func checkScript(c *harness.Cluster, stdin *os.File, script, want string) {
	c.T.Helper()
	cmd := shellCommand(c, script)
	if stdin != nil {
		cmd.Stdin = stdin
	}
	if got, err := cmd.CombinedOutput(); err != nil || string(got) != want {
		c.T.Errorf("%s\nprinted %.2000q and ended with %v, and should have printed %q", script, got, err, want)
	}
}

func openPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	expect.NoError(t, err)
	t.Cleanup(func() {
		_ = reader.Close()
		_ = writer.Close()
	})
	return reader, writer
}

// piped is a billet command whose input the test writes.
type piped struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  *os.File
	output string
}

func startPiped(t *testing.T, cmd *exec.Cmd) *piped {
	reader, writer := openPipe(t)
	output, err := os.CreateTemp(t.TempDir(), "output")
	expect.NoError(t, err)
	defer output.Close()
	cmd.Stdin = reader
	cmd.Stdout = output
	cmd.Stderr = output
	expect.NoError(t, cmd.Start())
	expect.NoError(t, reader.Close())
	return &piped{t: t, cmd: cmd, input: writer, output: output.Name()}
}

func (p *piped) write(text string) {
	_, err := p.input.WriteString(text)
	expect.NoError(p.t, err)
}

func (p *piped) await(text string) {
	p.t.Helper()
	expect.Eventually(p.t, func() error {
		got := harness.ReadFile(p.t, p.output)
		return expect.That(strings.Contains(got, text), "the output lacks %q: %q", text, got)
	})
}

func (p *piped) checkExit(code int) {
	p.t.Helper()
	if err := p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != code {
		p.t.Errorf("it ended with %v and not code %d: %s", err, code, harness.ReadFile(p.t, p.output))
	}
}

func TestStandardInput(t *testing.T) {
	t.Parallel()
	pool := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	pool.WriteFile("list", "one\ntwo\nthree\n")
	big := make([]byte, 20<<20)
	_, _ = rand.Read(big)
	pool.WriteFile("big", string(big))
	sum := fmt.Sprintf("%x  -\n", sha256.Sum256(big))
	const failsOnce = `billet run --retries 1 --retry-delay 0s -- sh -c '[ $BILLET_ATTEMPT = 2 ] && exec sha256sum; head -c 3000000 >/dev/null; exit 1'`

	for name, test := range map[string]struct{ script, want string }{
		"a pipe":           {`printf 'b\na\n' | billet run -- sort`, "a\nb\n"},
		"a large pipe":     {`cat big | billet run -- sha256sum`, sum},
		"a large file":     {`billet run -- sha256sum < big`, sum},
		"by name":          {`cat list | billet run -- sh -c 'cat /dev/stdin'`, "one\ntwo\nthree\n"},
		"none":             {`billet run -- wc -c; billet run -- wc -c <&-; billet run -n -- wc -c < list`, "0\n0\n0\n"},
		"a loop on a file": {`while read x; do billet run -- echo $x; done < list`, "one\ntwo\nthree\n"},
		"a loop on a pipe": {`cat list | while read x; do billet run -- echo $x; done`, "one\ntwo\nthree\n"},
		"part of a file":   {`{ read x; billet run -- sh -c 'read x; echo task $x'; cat; } < list`, "task two\nthree\n"},
		"part of a pipe":   {`cat list | { billet run -- sh -c 'read x; echo task $x'; cat; }`, "task one\ntwo\nthree\n"},
		"a directory":      {`billet run -- echo ignored < /; billet run -- wc -c < / 2>&1 | grep -c 'failed: .* is a directory'`, "ignored\n1\n"},
		"an endless pipe":  {`yes | billet run -- head -n 1`, "y\n"},
		"detached": {`cat list | while read x; do billet run --detach --id $x -- true 2>>notes; done; grep -c -m 1 'no standard input' notes`,
			"one\ntwo\nthree\n1\n"},
		"a retry on a pipe": {`cat big | ` + failsOnce + ` 2>/dev/null`, sum},
		"a retry on a file": {failsOnce + ` < big 2>/dev/null`, sum},
		"a retry with no room": {`cat big | TMPDIR=/missing ` + failsOnce + ` >said 2>&1; grep -c 'cannot be given the same standard input' said; grep -c ' -$' said; true`,
			"1\n0\n"},
		"a repeat": {`billet run --id again -- cat < list; billet run --id again --reuse -- cat 2>/dev/null`, "one\ntwo\nthree\none\ntwo\nthree\n"},
	} {
		t.Run(name, func(t *testing.T) { checkScript(pool.For(t), nil, test.script, test.want) })
	}

	t.Run("an idle pipe", func(t *testing.T) {
		idle, _ := openPipe(t)
		checkScript(pool.For(t), idle, `billet run -- echo done`, "done\n")
	})
	t.Run("a socket", func(t *testing.T) {
		ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		expect.NoError(t, err)
		theirs, ours := os.NewFile(uintptr(ends[0]), "theirs"), os.NewFile(uintptr(ends[1]), "ours")
		defer theirs.Close()
		defer ours.Close()
		_, err = ours.WriteString("a\nb\nc\n")
		expect.NoError(t, errors.Join(err, syscall.Shutdown(ends[1], syscall.SHUT_WR)))
		checkScript(pool.For(t), theirs, `billet run -- true; billet run -- sh -c 'read x'; read x; billet run -- cat`, "c\n")
	})
	t.Run("a second caller", func(t *testing.T) {
		c := pool.For(t)
		first := startPiped(t, c.BilletCommand("run", "--id", "shared", "--", "cat"))
		first.write("first\n")
		first.await("first\n")
		second := api.Task{ID: "shared", Command: []string{"cat"}, Stdin: &api.Stdin{From: "second"}}
		c.Submit(second)
		if err := c.Client.Feed(c.Context(), second, strings.NewReader("second\n"), nil); err == nil || !strings.Contains(err.Error(), "belongs to") {
			t.Errorf("a second caller got %v", err)
		}
		expect.NoError(t, first.input.Close())
		first.checkExit(0)
		checkWhole(t, c.Billet("logs", "shared"), "first\n")
	})
	// What becomes of a task that waits for long is tested in package stdio, on a fake clock.
	t.Run("a killed caller", func(t *testing.T) {
		c := pool.For(t)
		for _, task := range []api.Task{c.ScriptTask("reads", "cat; mark eof"), c.ScriptTask("ignores", "echo half; hold")} {
			run := startPiped(t, c.BilletCommand("run", append([]string{"--id", task.ID, "--"}, task.Command...)...))
			run.write("half\n")
			run.await("half\n")
			expect.NoError(t, run.cmd.Process.Kill())
			run.checkExit(-1)
		}
		c.Finish("ignores")
		expect.NoError(t, c.Client.Cancel(c.Context(), "reads"))
		c.AwaitState("reads", api.Cancelled)
		if len(c.Marks().Where("eof", "reads")) > 0 {
			t.Error("the task saw an end of file")
		}
	})
	t.Run("an input that breaks off", func(t *testing.T) {
		c := pool.For(t)
		for id, test := range map[string]struct {
			sent, script string
			want         api.TaskState
		}{
			"half":    {"half", "cat", api.Failed},
			"nothing": {"", "head -c 1", api.Failed},
			"unread":  {"", "true", api.Succeeded},
		} {
			task := api.Task{ID: id, Command: []string{"sh", "-c", test.script}, Stdin: &api.Stdin{From: "test"}}
			c.Submit(task)
			input := io.MultiReader(strings.NewReader(test.sent), iotest.ErrReader(errors.New("the disk is on fire")))
			expect.NoError(t, c.Client.Feed(c.Context(), task, input, nil))
			if got := c.AwaitState(id, test.want); test.want == api.Failed && !strings.Contains(got.Reason, "incomplete: the disk is on fire") {
				t.Errorf("%s failed with %q", id, got.Reason)
			}
		}
	})
}

func TestInputAndExecOutlastATakeoverAndRestarts(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Hosts: 1, WorkerFlags: []string{"--host-timeout", "5m"}})
	run := startPiped(t, c.BilletCommand("run", "--id", "copy", "--", "cat"))
	run.write("0\n")
	run.await("0\n")
	c.AwaitState("copy", api.Running)
	beside := startPiped(t, c.BilletCommand("exec", "copy", "--", "sed", "-u", "s/^/beside /"))
	beside.write("0\n")
	beside.await("beside 0\n")

	// This is how an agent tells a silent caller from a pool that has no writer.
	asHost, err := nats.Connect(c.URL, nats.CustomInboxPrefix(bus.AsHost("h1").InboxPrefix()), nats.Timeout(expect.Timeout))
	expect.NoError(t, err)
	store := storeclient.New(asHost, harness.Pool, "h1")
	expect.Eventually(t, func() error { return expect.That(store.Answers(c.Context()), "the writer does not answer") })
	expect.NoError(t, expect.That(!storeclient.New(asHost, "unserved", "h1").Answers(c.Context()), "a pool with no worker answers"))
	asHost.Close()

	for i, process := range []*harness.Process{c.Writer(), c.Agents["h1"], c.Server} {
		process.Kill()
		line := fmt.Sprintln(i + 1)
		run.write(line)
		beside.write(line)
		process.Start()
		run.await("\n" + line)
		beside.await("beside " + line)
	}
	expect.NoError(t, beside.input.Close())
	beside.checkExit(0)
	expect.NoError(t, run.input.Close())
	run.checkExit(0)
	checkWhole(t, c.Billet("logs", "copy"), "0\n1\n2\n3\n")
}

func TestInputAndExecWithAReleasedAgent(t *testing.T) {
	t.Parallel()
	c, agent := startWithReleasedAgent(t)
	c.StartTask(c.HeldTask("old"))
	c.CheckRefuses("earlier release", "billet", "exec", "--server", c.URL, "--client", harness.ClientName, "old", "--", "true")

	idle := startPiped(t, c.BilletCommand("run", "--", "true"))
	idle.checkExit(0)
	idle.await("the task had no standard input")

	late := startPiped(t, c.BilletCommand("run", append([]string{"--id", "late", "--"}, c.HeldTask("late").Command...)...))
	c.AwaitMark("start", "late")
	late.write("data\n")
	c.Release("late")
	late.checkExit(125)
	late.await("did not get its standard input")

	c.WriteFile("list", "b\na\n")
	sorted := startPiped(t, shellCommand(c, "billet run -- sort < list"))
	sorted.await("sessions")
	agent.Upgrade()
	sorted.checkExit(0)
	sorted.await("a\nb\n")
	_, err := c.Client.Exec(c.Context(), client.ExecOptions{Task: "old", Command: []string{"true"}})
	if err == nil || !strings.Contains(err.Error(), "before the host's agent was upgraded") {
		t.Errorf("a command beside a task of the released supervisor gave %v", err)
	}
	c.Finish("old")
}
