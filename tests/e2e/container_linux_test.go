package e2e

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

// containerPool returns a pool of one host, which runs tasks as nobody, and a directory that containers may mount.
func containerPool(t testing.TB, agentFlags ...string) (c *harness.Cluster, shared string) {
	need.Root(t)
	need.Tool(t, "runc")
	// Every t.TempDir of a test has the same parent.
	shared = t.TempDir()
	expect.NoError(t, os.Chmod(filepath.Dir(shared), 0o711))
	expect.NoError(t, os.Chmod(shared, 0o777))
	agentFlags = append(agentFlags, "--task-user", "nobody", "--allow-mount", shared)
	return harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: agentFlags}), shared
}

// appImage has a user other than root, and an entrypoint that is relative to its WORKDIR.
func appImage(t testing.TB) registry.Image {
	return registry.Image{
		Layers: []registry.Layer{registry.Busybox(t), {
			registry.Dir("app").With(1000, 1000, 0o755),
			registry.File("app/start", "#!/bin/sh\nexec sh -ec \"$1\"\n"),
			registry.File("app/old", ""),
		}},
		Config: registry.Config{
			Entrypoint: []string{"./start"}, Cmd: []string{"echo default"}, Env: []string{"COLOUR=red", "SIZE=large"},
			WorkingDir: "/app", User: "app",
		},
	}
}

func TestContainers(t *testing.T) {
	t.Parallel()
	pool, shared := containerPool(t)
	images := registry.Start(t)
	plain := images.Push("plain:1", registry.Image{Layers: []registry.Layer{registry.Busybox(t)}}).Name
	app := images.Push("app:1", appImage(t)).Name

	t.Run("the image's settings apply", func(t *testing.T) {
		c := pool.For(t)
		checkWhole(t, c.Billet("run", "--image", app), "default\n")
		got := c.Billet("run", "--image", app, "--env", "COLOUR=blue", "--env", "DOCKER_AUTH_CONFIG={}", "--",
			`echo $COLOUR $SIZE $HOME $PATH $PWD $BILLET_TASK_DIR $BILLET_HOST $DOCKER_AUTH_CONFIG; id; touch $TMPDIR/a ~/b c`)
		checkWhole(t, got, "blue large /home/app /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin /app /app h1\n"+
			"uid=1000(app) gid=1000(app) groups=50(staff)\n")
		if got := c.Billet("run", "--image", plain, "--", "bash"); got.Code != 127 || !strings.Contains(got.Stderr, "not found in its image") {
			t.Errorf("a missing program gave %+v", got)
		}
		checkScript(c, nil, `seq 100000 | billet run --image `+plain+` -- wc -l`, "100000\n")
	})

	// Large inputs are a cached layer, and small ones a copy.
	for name, size := range map[string]int{"small": 1, "large": 5 << 20} {
		for _, image := range []string{plain, app} {
			t.Run(name+" inputs and outputs", func(t *testing.T) {
				c := pool.For(t)
				in, out := t.TempDir(), t.TempDir()
				for file, text := range map[string]string{"data": strings.Repeat("x", size), "dropped": "", "kept": "kept"} {
					expect.NoError(t, os.WriteFile(filepath.Join(in, file), []byte(text), 0o644))
				}
				script := `rm -f old dropped data; mkdir -m 700 dir; cat kept > dir/made; if [ $(id -u) = 0 ]; then chown -R app dir; fi`
				id := name + filepath.Base(strings.TrimSuffix(image, ":1"))
				c.MustRun("billet", "run", "--server", c.URL, "--detach", "--id", id, "--image", image, "--entrypoint", "",
					"--in", in+":.", "--out", "*", "--", "sh", "-ec", script)
				c.AwaitState(id, api.Succeeded)
				c.MustRun("billet", "fetch", "--server", c.URL, id, "--to", out)
				checkScript(c, nil, "cd "+out+"; grep -r . . | sort; ls", "./dir/made:kept\n./kept:kept\ndir\nkept\n")
			})
		}
	}

	t.Run("mounts", func(t *testing.T) {
		c := pool.For(t)
		checkWhole(t, c.Billet("run", "--image", app, "--mount", shared+":/data", "--", "echo kept > /data/note"), "")
		checkWhole(t, c.Billet("run", "--image", plain, "--workdir", shared, "--", "cat", "note"), "kept\n")
		for _, flag := range []string{"--mount", "--workdir"} {
			got := c.Billet("run", "--image", plain, flag, "/etc", "--", "true")
			if got.Code != 125 || !strings.Contains(got.Stderr, "/etc cannot be mounted") || !strings.Contains(got.Stderr, "--allow-mount") {
				t.Errorf("%s of a path that is not allowed gave %+v", flag, got)
			}
		}
	})

	t.Run("a terminal", func(t *testing.T) {
		cmd := pool.For(t).BilletCommand("run", "--tty", "--image", plain, "--env", "PS1=remote> ", "--", "sh")
		startOnTerminal(t, withTerm(cmd)).useShell()
	})

	t.Run("exec, and a restart of the agent", func(t *testing.T) {
		c := pool.For(t)
		c.Submit(api.Task{ID: "held", Image: app, Command: []string{"echo inside > /tmp/note; until [ -e /tmp/go ]; do sleep 0.02; done; echo done"}})
		c.AwaitState("held", api.Running)
		c.Agents["h1"].Kill()
		c.Agents["h1"].Start()
		expect.Eventually(t, func() error {
			got := c.Billet("exec", "held", "--", "sh", "-c", "cat /tmp/note && pwd && id -u && exit 3")
			return expect.That(got == harness.Result{Stdout: "inside\n/app\n1000\n", Code: 3}, "got %+v", got)
		})
		if got := c.Billet("exec", "held", "--", "bash"); got.Code != 127 {
			t.Errorf("a missing program gave %+v", got)
		}
		startOnTerminal(t, withTerm(c.BilletCommand("exec", "--tty", "held", "--", "env", "PS1=remote> ", "sh"))).useShell()
		c.Billet("exec", "held", "--", "touch", "/tmp/go")
		c.AwaitState("held", api.Succeeded)
		checkWhole(t, c.Billet("logs", "held"), "done\n")
	})

	t.Run("a container and a process of another owner's cannot see each other", func(t *testing.T) {
		c := pool.For(t)
		c.Submit(api.Task{ID: "boxed", Image: plain, Command: []string{"sh", "-c", "touch /work/own; exec sleep 601"}})
		c.Submit(api.Task{ID: "bare", Command: []string{"sleep", "602"}})
		c.AwaitState("boxed", api.Running)
		c.AwaitState("bare", api.Running)
		const search = `grep -la 'sleep.60[12]' /proc/[0-9]*/cmdline; ls -d "$0"/tasks/*/work/own 2>/dev/null; true`
		for _, flags := range [][]string{nil, {"--image", plain}} {
			args := slices.Concat([]string{"--client", "other"}, flags, []string{"--", "sh", "-c", search, c.Path("h1")})
			checkWhole(t, c.Billet("run", args...), "")
		}
		c.Cancel("boxed", "bare")
	})

	t.Run("a replica keeps its directory, and is checked inside", func(t *testing.T) {
		c := pool.For(t)
		service := api.Service{
			Name:    "db",
			Image:   app,
			Env:     map[string]string{"VERSION": "1"},
			Command: []string{"echo $VERSION >> data; echo $$ > /tmp/pid; exec sleep 600"},
			Ready:   []string{"sh", "-c", `[ "$BILLET_PID" = "$(cat /tmp/pid)" ]`},
		}
		c.Deploy(service)
		c.AwaitSettled("db")
		service.Env["VERSION"] = "2"
		c.Deploy(service)
		expect.Eventually(t, func() error {
			data := harness.ReadFile(t, c.Path("h1/services/db/0/data"))
			return expect.That(data == "1\n2\n", "its directory has %q", data)
		})
		c.AwaitSettled("db")
		c.DeleteService("db")
	})

	t.Run("nothing is left", func(t *testing.T) {
		expect.Eventually(t, func() error {
			left, err := os.ReadDir(pool.Path("h1/supervisor/containers"))
			return expect.That(err == nil && len(left) == 0, "%v, %v", left, err)
		})
		checkWhole(t, harness.Result{Stdout: harness.SupervisorLog(t, pool.Path("h1"))}, "")
	})
}

// The pool is billet dev's, whose tasks have its own user's rights to files.
func TestContainersOfTheAgentsOwnUser(t *testing.T) {
	t.Parallel()
	need.Tool(t, "runc")
	image := appImage(t)
	image.Layers = append(image.Layers, registry.Layer{registry.File("app/.wh.old", ""), registry.Dir("root"), registry.File("root/.wh..wh..opq", "")})
	app := registry.Start(t).Push("app:1", image).Name
	for name, user := range map[string]localUser{"root": rootUser, "rootless": poolUser} {
		t.Run(name, func(t *testing.T) {
			home := user.home(t)
			c := harness.New(t, harness.Config{})
			address, site := harness.ReserveAddress(t), harness.ReserveAddress(t)
			user.launch(c, "billet", "dev", "--listen", address, "--http", site, "--data-dir", home+"/state/pool", "--allow-mount", "/")
			awaitReady(t, site)
			billet := func(command string, args ...string) *exec.Cmd {
				cmd := user.command(c, "billet", append([]string{command, "--server", address, "--client", "me"}, args...)...)
				cmd.Dir = home
				return cmd
			}
			check := func(want string, cmd *exec.Cmd) {
				t.Helper()
				if got, err := cmd.Output(); err != nil || string(got) != want {
					failure, _ := errors.AsType[*exec.ExitError](err)
					t.Errorf("%s printed %q and not %q: %s", cmd, got, want, cmp.Or(failure, new(exec.ExitError)).Stderr)
				}
			}

			check("start\n", billet("run", "--image", app, "--out", "result", "--", "ls; rm start; echo made > result"))
			checkWhole(t, harness.Result{Stdout: harness.ReadFile(t, home+"/result")}, "made\n")
			check("made\n", billet("run", "--image", app, "--mount", "/:/host", "--", `cd /host`+home+`; cat result
				find state/pool/agent state/pool/nats /host/proc -mindepth 1
				awk '$3 ~ /^cgroup/ && $4 !~ /^ro/' /proc/mounts
				for try in 'ls /proc/1/root/' 'cat /proc/1/environ' 'unshare -U true'; do
					if $try >/dev/null 2>&1; then echo "it could $try"; fi
				done`))
			expect.NoError(t, billet("run", "--detach", "--id", "held", "--image", app, "--", "exec sleep 600").Run())
			expect.Eventually(t, func() error { return billet("exec", "held", "--", "test", "-e", "start").Run() })
			startOnTerminal(t, withTerm(billet("exec", "--tty", "held", "--", "env", "PS1=remote> ", "sh"))).useShell()
			expect.NoError(t, billet("cancel", "held").Run())
			expect.Eventually(t, func() error {
				left, err := os.ReadDir(home + "/state/pool/agent/supervisor/containers")
				return expect.That(err == nil && len(left) == 0, "%v, %v", left, err)
			})
		})
	}
}

func TestOnlyAWorkingRuntimeOffersImages(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--oci-runtime", "none"}})
	if host := c.AwaitHost("h1", api.HostUp); slices.Contains(host.Features, protocol.FeatureImages) {
		t.Errorf("a host without a runtime has the features %v", host.Features)
	}
	for flag, words := range map[string]string{"--oci-runtime=false": "false cannot run containers", "--allow-mount=data": "whole path"} {
		got := c.Run("runtime-agent", "--server", c.URL, "--id", "h2", "--data-dir", c.Path("h2"), flag)
		if got.Code != 78 || !strings.Contains(got.Stderr, words) {
			t.Errorf("%s gave %+v", flag, got)
		}
	}
}
