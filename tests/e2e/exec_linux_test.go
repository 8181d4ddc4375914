package e2e

import (
	"context"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/pids"
)

// awaitKilled waits for the end of the process that a file of the cluster's names.
func awaitKilled(c *harness.Cluster, name string) {
	c.T.Helper()
	process, err := pids.Read(c.Path(name))
	expect.NoError(c.T, err)
	expect.Eventually(c.T, func() error {
		return expect.That(!process.Alive(), "the process in %s lives", name)
	})
}

func TestExec(t *testing.T) {
	t.Parallel()
	pool := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})
	const describe = `id; pwd; env | grep -v -e ^BILLET_EXEC= -e ^_= -e ^SHLVL= | sort; cat /proc/self/cgroup`

	t.Run("beside an exclusive task", func(t *testing.T) {
		c := pool.For(t)
		task := c.ScriptTask("alone", `{ `+describe+`; } >"$dir/its"; echo own; mark start; hold`)
		task.Exclusivity = api.Exclusive
		task.Env = map[string]string{"COLOUR": "blue"}
		c.StartTask(task)
		checkWhole(t, c.Billet("exec", "alone", "--", "sh", "-c", describe), harness.ReadFile(t, c.Path("its")))
		want := harness.Result{Stdout: "out\n", Stderr: "err\n", Code: 3}
		if got := c.Billet("exec", "alone", "--", "sh", "-c", "echo out; echo err >&2; exit 3"); got != want {
			t.Errorf("got %+v", got)
		}
		if got := c.Billet("exec", "alone", "--", "no-such-program"); got.Code != 127 || !strings.Contains(got.Stderr, "not found") {
			t.Errorf("a missing program gave %+v", got)
		}
		checkScript(c, nil, `seq 2000000 >numbers; cat numbers | billet exec alone -- cat | cmp - numbers
			seq 2 | while read x; do billet exec alone -- echo $x; done`, "1\n2\n")

		signalled := startPiped(t, c.BilletCommand("exec", "alone", "--", "sh", "-c", "trap 'exit 9' INT; echo ready; while :; do sleep 0.05; done"))
		signalled.await("ready")
		expect.NoError(t, signalled.cmd.Process.Signal(syscall.SIGINT))
		signalled.checkExit(9)

		daemon := `setsid sh -c 'echo ` + pids.Self + ` >"$0/daemon"; echo ready; exec sleep 600' "$0" & wait`
		busy := startPiped(t, c.BilletCommand("exec", "alone", "--", "sh", "-c", daemon, c.Dir))
		busy.await("ready")
		c.Release("alone")
		if status := c.AwaitState("alone", api.Succeeded); status.Reason != "" {
			t.Errorf("the task ended with %q", status.Reason)
		}
		busy.checkExit(137)
		busy.await("has ended")
		awaitKilled(c, "daemon")
		checkWhole(t, c.Billet("logs", "alone"), "own\n")
		if lines := c.Writer().LogLines("exec"); len(lines) == 0 {
			t.Error("the worker logged no exec")
		}
	})

	t.Run("beside a member and a replica", func(t *testing.T) {
		c := pool.For(t)
		array := c.HeldTask("sweep")
		array.Count = 2
		c.Submit(array)
		c.AwaitState("sweep.1", api.Running)
		checkWhole(t, c.Billet("exec", "sweep.1", "--", "printenv", "BILLET_INDEX"), "1\n")
		c.Deploy(c.ScriptedService("db", 1, 0))
		c.AwaitSettled("db")
		checkWhole(t, c.Billet("exec", "db/0", "--", "sh", "-c", "ls started.* >/dev/null && echo $BILLET_SERVICE"), "db\n")

		c.Submit(harness.OnHost("nowhere", c.QuickTask("waits")), c.QuickTask("over"))
		c.AwaitState("over", api.Succeeded)
		for id, words := range map[string]string{
			"waits": "has not started", "over": "has ended", "sweep": "is an array", "db": "is a service", "unknown": "has no task",
		} {
			if got := c.Billet("exec", id, "--", "true"); got.Code != 125 || !strings.Contains(got.Stderr, words) {
				t.Errorf("beside %s, it gave %+v", id, got)
			}
		}
		c.Finish("sweep.0", "sweep.1")
	})

	t.Run("up to the limit", func(t *testing.T) {
		c := pool.For(t)
		c.StartTask(c.HeldTask("crowded"))
		ctx, leave := context.WithCancel(c.Context())
		var callers sync.WaitGroup
		script := `echo ` + pids.Self + ` >"$0/last"; echo >>"$0/count"; exec sleep 600`
		opts := client.ExecOptions{Task: "crowded", Command: []string{"sh", "-c", script, c.Dir}}
		for range supervisor.MaxExecs {
			callers.Go(func() {
				// A slot of an earlier test may not be free yet.
				for ctx.Err() == nil {
					_, _ = c.Client.Exec(ctx, opts)
				}
			})
		}
		expect.Eventually(t, func() error {
			n := len(harness.ReadFile(t, c.Path("count")))
			return expect.That(n >= supervisor.MaxExecs, "%d commands run", n)
		})
		if got := c.Billet("exec", "crowded", "--", "true"); !strings.Contains(got.Stderr, "the limit") {
			t.Errorf("one more gave %+v", got)
		}
		leave()
		callers.Wait()
		awaitKilled(c, "last")
		c.Finish("crowded")
	})
}

func TestSessionsOnASecuredPool(t *testing.T) {
	t.Parallel()
	c := harness.StartSecured(t, false)
	as := func(name string, args ...string) []string {
		return append([]string{args[0], "--creds", c.Creds("clients/" + name)}, args[1:]...)
	}
	shell := as("ann", append([]string{"run", "--id", "shell", "--tty", "--"}, remoteShell...)...)
	term := startOnTerminal(t, withTerm(harness.Command(t.Context(), "billet", shell, c.Environment())))
	expect.Eventually(t, func() error {
		status, err := c.Client.Status(c.Context(), "shell")
		return expect.That(status.State == api.Running, "the task is %q: %v", status.State, err)
	})
	for _, name := range []string{"ann", "admin"} {
		checkWhole(t, c.Run("billet", as(name, "exec", "shell", "--", "printenv", "BILLET_TASK")...), "shell\n")
	}
	for _, name := range []string{"bob", "reader"} {
		c.CheckRefuses("only its owner or an administrator", "billet", as(name, "exec", "shell", "--", "true")...)
	}
	term.useShell()

	task := api.Task{ID: "fed", Command: []string{"cat"}, Stdin: &api.Stdin{From: "ann"}}
	c.Submit(task)
	for _, name := range []string{"bob", "reader"} {
		if err := c.ClientOf(name).Feed(c.Context(), task, strings.NewReader(name), nil); err == nil || !strings.Contains(err.Error(), "only its owner") {
			t.Errorf("%s fed another's task, with %v", name, err)
		}
	}
	expect.NoError(t, c.Client.Feed(c.Context(), task, strings.NewReader("ann"), nil))
	checkWhole(t, c.Run("billet", as("ann", "logs", "fed")...), "ann")

	// A reader may have the name of an owner.
	c.MustRun("billet", as("bob", append([]string{"run", "--detach", "--id", "bobs", "--"}, c.HeldTask("bobs").Command...)...)...)
	c.AwaitState("bobs", api.Running)
	c.MustRun("billet", "setup", "revoke", c.Path("secure"), "submitter", "bob")
	c.MustRun("billet", "setup", "add", c.Path("secure"), "reader", "bob")
	c.CheckRefuses("the command was not run", "billet", as("bob", "exec", "bobs", "--", "true")...)
	c.Finish("bobs")
}
