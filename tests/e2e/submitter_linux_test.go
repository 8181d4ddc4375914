package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/accounts"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

// submitterPool returns a secured pool whose hosts run work as its submitter. Only h2 has an account for ann.
func submitterPool(t *testing.T) (c harness.Secured, home string) {
	need.Root(t)
	c = harness.StartSecured(t, false)
	expect.NoError(t, os.Chmod(filepath.Dir(c.Dir), 0o711))
	expect.NoError(t, os.Chmod(c.Dir, 0o711))
	c.Agents["h1"].Stop()
	for _, id := range []string{"h1", "h2"} {
		directory := accounts.New(t)
		args := append(c.AgentArgs(id, id), "--server", c.URL, "--run-as-submitter")
		if id == "h2" {
			home = directory.Add("ann", 52001)
			args = append(args, "--allow-mount", home)
		}
		c.Env = []string{"PATH=" + directory.Path()}
		c.Agents[id] = c.Launch(id+"-submitter", "runtime-agent", args)
		expect.Eventually(t, func() error {
			return expect.That(len(c.Agents[id].LogLines("joined the pool")) > 0, "%s has not joined", id)
		})
		c.AwaitHost(id, api.HostUp)
	}
	c.Env = nil
	return c, home
}

func TestRunAsSubmitter(t *testing.T) {
	t.Parallel()
	pool, home := submitterPool(t)
	billet := func(c harness.Secured, client, command string, args ...string) harness.Result {
		return c.Run("billet", slices.Concat([]string{command, "--creds", c.Creds("clients/" + client)}, args)...)
	}

	t.Run("has the account's ids, home and files", func(t *testing.T) {
		c := pool.For(t)
		got := billet(c, "ann", "run", "--zone", "h2", "--workdir", home, "--", "sh", "-c",
			`echo $(id -u) $(id -G) $USER $LOGNAME $SHELL $HOME; touch made "$TMPDIR/made" "$BILLET_TASK_DIR/made"`)
		checkWhole(t, got, fmt.Sprintf("52001 52001 %d ann ann /bin/bash %s\n", accounts.Team, home))
	})

	t.Run("with inputs, exec and outputs, through a restart of the agent", func(t *testing.T) {
		c := pool.For(t)
		expect.NoError(t, os.Mkdir(c.Path("in"), 0o700))
		// This is enough for a cached layer.
		c.WriteFile("in/data", strings.Repeat("x", 5<<20))
		script := `umask 077; stat -c %u data >result; echo >>data; until [ -e "$HOME/go" ]; do sleep 0.02; done`
		c.MustRun("billet", "run", "--creds", c.Creds("clients/ann"), "--detach", "--id", "files", "--zone", "h2",
			"--in", c.Path("in")+":.", "--out", "result", "--", "sh", "-ec", script)
		c.AwaitState("files", api.Running)
		checkWhole(t, billet(c, "ann", "exec", "files", "--", "id", "-u"), "52001\n")
		c.Agents["h2"].Stop()
		expect.NoError(t, os.WriteFile(filepath.Join(home, "go"), nil, 0o600))
		c.Agents["h2"].Start()
		c.AwaitState("files", api.Succeeded)
		c.MustRun("billet", "fetch", "--creds", c.Creds("clients/ann"), "files", "--to", c.Path("out"))
		if got := harness.ReadFile(t, c.Path("out/result")); got != "52001\n" {
			t.Errorf("its input was user %q's", got)
		}
		c.AwaitHost("h2", api.HostUp)
	})

	t.Run("in a container", func(t *testing.T) {
		need.Tool(t, "runc")
		c := pool.For(t)
		image := registry.Start(t).Push("app:1", appImage(t)).Name
		got := billet(c, "ann", "run", "--zone", "h2", "--image", image, "--mount", home+":/mnt", "--", "echo $HOME; touch /mnt/contained")
		checkWhole(t, got, "/home/app\n")
		checkWhole(t, c.Run("/usr/bin/stat", "-c", "%u", filepath.Join(home, "contained")), "52001\n")

		// The image's WORKDIR is open to all, and so is the directory that lies over it.
		c.MustRun("billet", "run", "--creds", c.Creds("clients/ann"), "--detach", "--id", "boxed", "--zone", "h2",
			"--image", image, "--", "exec sleep 600")
		c.AwaitState("boxed", api.Running)
		dirs, _ := filepath.Glob(c.Path("h2/tasks/*/work"))
		entered := func(uid uint32) bool {
			return slices.ContainsFunc(dirs, func(dir string) bool {
				enter := exec.Command("/bin/sh", "-c", `cd "$0"`, dir)
				enter.Dir = "/"
				enter.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: 52001}}
				return enter.Run() == nil
			})
		}
		if !entered(52001) || entered(52002) {
			t.Errorf("ann, and no other member of her group, must be able to enter %v", dirs)
		}
		c.Cancel("boxed")
	})

	// Accounts without subordinate ids have the same ones for their images' other users.
	t.Run("in a container whose user is root", func(t *testing.T) {
		need.Tool(t, "runc")
		c := pool.For(t)
		image := registry.Start(t).Push("plain:1", registry.Image{Layers: []registry.Layer{registry.Busybox(t)}}).Name
		const appOnHost = 2_100_001_000
		others := filepath.Join(home, "others")
		expect.NoError(t, errors.Join(os.WriteFile(others, []byte("secret"), 0o600), os.Chown(others, appOnHost, appOnHost)))
		const script = `cat /mnt/others; su app -c 'cat /mnt/others'; chmod 644 /mnt/others; cat /mnt/others; touch /mnt/own /own && id -u`
		got := billet(c, "ann", "run", "--zone", "h2", "--image", image, "--mount", home+":/mnt", "--", "sh", "-c", "exec 2>/dev/null;"+script)
		checkWhole(t, got, "0\n")
		checkWhole(t, billet(c, "ann", "run", "--zone", "h2", "--image", image, "--", "su", "app", "-c", "id -u"), "1000\n")
	})

	t.Run("on the hosts that have the account", func(t *testing.T) {
		c := pool.For(t)
		c.Submit(api.Task{ID: "sweep", Count: 20, Command: []string{"true"}})
		for i := range 20 {
			if status := c.AwaitState(api.MemberID("sweep", i), api.Succeeded); status.Host != "h2" {
				t.Errorf("%s ran on %s", status.ID, status.Host)
			}
		}
		if got := billet(c, "bob", "run", "--", "true"); got.Code != 125 || !strings.Contains(got.Stderr, `"bob": the host has no account`) {
			t.Errorf("an owner without an account got %+v", got)
		}
		c.Deploy(api.Service{Name: "web", Partitions: 4, Command: []string{"sleep", "600"}})
		c.AwaitReplicas("web", "four that are ready on h2", func(all harness.Replicas) bool {
			amiss := func(r api.ReplicaStatus) bool { return r.Host != "h2" || r.State != api.ReplicaReady }
			return len(all) == 4 && !slices.ContainsFunc(all, amiss)
		})
		c.DeleteService("web")
		c.Deploy(api.Service{Name: "db", Command: []string{"sleep", "600"}, Barred: map[int][]string{0: {"h2"}}})
		c.AwaitReplicas("db", "a replica that says why it fails", func(all harness.Replicas) bool {
			return len(all) == 1 && strings.Contains(all[0].Reason, "no account")
		})
		c.DeleteService("db")
		for _, event := range c.Events() {
			if event.Kind == api.EventHostQuarantined {
				t.Errorf("got %+v", event)
			}
		}
	})

	t.Run("is refused without a set-up's credentials", func(t *testing.T) {
		c := pool.For(t)
		for _, login := range [][]string{nil, {"--user", "h3", "--password", "secret"}} {
			got := c.Run("runtime-agent", append(login, "--server", c.URL, "--data-dir", c.Path("h3"), "--run-as-submitter")...)
			if got.Code != 78 || !strings.Contains(got.Stderr, "anyone could submit under any name") {
				t.Errorf("with %q, it gave %+v", login, got)
			}
		}
	})
}
