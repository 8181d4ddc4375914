package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/accounts"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

// imageSaying returns an image that has a word in /word, and by default prints it.
func imageSaying(t *testing.T, word string) registry.Image {
	need.Root(t)
	need.Tool(t, "runc")
	return registry.Image{
		Layers: []registry.Layer{registry.Busybox(t), {registry.File("word", word+"\n")}},
		Config: registry.Config{Cmd: []string{"cat", "/word"}},
	}
}

// awaitPrinted waits until a billet command prints some text.
func awaitPrinted(c *harness.Cluster, text, command string, args ...string) {
	c.T.Helper()
	expect.Eventually(c.T, func() error {
		got := c.Billet(command, args...)
		return expect.That(strings.Contains(got.Stdout, text), "billet %s printed %+v, want %q", command, got, text)
	})
}

func TestPullForTasks(t *testing.T) {
	t.Parallel()
	first := imageSaying(t, "first")
	r := registry.Start(t)
	pool := harness.Start(t, harness.Config{Embedded: true, Hosts: 1})

	t.Run("bad images fail their tasks, and not the host", func(t *testing.T) {
		c := pool.For(t)
		foreign := first
		foreign.Platform = "linux/s390x"
		escaping := registry.Image{Layers: []registry.Layer{{registry.File("../../../escaped", "")}}}
		r.Allow("locked", "robot", "sesame")
		failed := 0
		for image, reason := range map[string]string{
			r.Host + "/absent":                   "NAME_UNKNOWN",
			r.Push("locked", first).Name:         "UNAUTHORIZED",
			r.PushIndex("foreign", foreign).Name: `only for "linux/s390x"`,
			r.Push("escaping", escaping).Name:    "outside the image",
		} {
			for range 3 {
				failed++
				id := fmt.Sprint("bad-", failed)
				c.Submit(api.Task{ID: id, Image: image})
				if got := c.AwaitState(id, api.Failed); got.ExitCode == nil || *got.ExitCode != 125 || !strings.Contains(got.Reason, reason) {
					t.Errorf("got %+v, want exit code 125 and %q", got, reason)
				}
			}
		}
		checkWhole(t, c.Billet("run", "--image", r.Push("good", first).Name), "first\n")
	})

	t.Run("a registry that is away is waited for, through a restart of the agent", func(t *testing.T) {
		c := pool.For(t)
		late := r.Push("late:1", imageSaying(t, "late"))
		r.Intercept(registry.Away)
		c.Submit(api.Task{ID: "by-tag", Image: late.Name}, api.Task{ID: "cancelled", Image: late.Name},
			api.Task{ID: "by-digest", Image: late.Name + "@" + late.Digest})
		const waiting = "waiting for its image's registry: UNAVAILABLE: down for maintenance"
		awaitPrinted(c, waiting, "why", "by-tag")
		awaitPrinted(c, waiting, "status", "by-digest")
		for _, args := range [][]string{{"run", "--id", "attached", "--image", late.Name}, {"wait", "by-tag"}} {
			waiter := pool.Launch(args[0], "billet", append(args, "--server", c.URL))
			waiter.ExitExpected = true
			expect.Eventually(t, func() error {
				return expect.That(strings.Contains(waiter.Log(), waiting), "billet %s printed %q, want %q", args[0], waiter.Log(), waiting)
			})
		}
		c.Cancel("cancelled")
		c.AwaitState("cancelled", api.Cancelled)
		c.Agents["h1"].Kill()
		r.Intercept(nil)
		c.Agents["h1"].Start()
		c.AwaitState("by-tag", api.Succeeded)
		c.AwaitState("by-digest", api.Succeeded)
		c.AwaitState("attached", api.Succeeded)

		r.Intercept(registry.Away)
		defer r.Intercept(nil)
		checkWhole(t, c.Billet("run", "--image", late.Name+"@"+late.Digest), "late\n")
	})

	t.Run("many tasks ask the registry once", func(t *testing.T) {
		c := pool.For(t)
		image := r.Push("many:1", first).Name
		var tasks []api.Task
		for i := range 3 * harness.CoresPerHost {
			tasks = append(tasks, api.Task{ID: fmt.Sprint("many-", i), Image: image})
		}
		c.Submit(tasks...)
		for _, task := range tasks {
			c.AwaitState(task.ID, api.Succeeded)
		}
		// Each of the first tasks may resolve the tag.
		if gets, heads := r.Requests("GET /v2/many/manifests/"), r.Requests("HEAD /v2/many/"); gets != 1 || heads > harness.CoresPerHost {
			t.Errorf("the registry had %d GET and %d HEAD requests", gets, heads)
		}
		c.CheckIdle()
	})

	t.Run("many layers", func(t *testing.T) {
		deep := first
		deep.Zstd = true
		for i := range 187 {
			deep.Layers = append(deep.Layers, registry.Layer{registry.File(fmt.Sprint("many/", i), "")})
		}
		deep.Layers = append(deep.Layers, registry.Layer{registry.File("many/.wh.0", "")})
		checkWhole(t, pool.For(t).Billet("run", "--image", r.Push("deep", deep).Name, "--", "sh", "-c", "ls /many | wc -l"), "186\n")
	})
}

func TestPullForServices(t *testing.T) {
	t.Parallel()
	old, next := imageSaying(t, "old"), imageSaying(t, "next")
	r := registry.Start(t)
	// Nothing stays in this cache unless it is held.
	c := harness.Start(t, harness.Config{Embedded: true, Hosts: 1, AgentFlags: []string{"--image-cache-size", "0"}})
	service := api.Service{
		Name:    "web",
		Image:   r.Push("web:1", old).Name,
		Env:     map[string]string{"DOCKER_AUTH_CONFIG": r.Allow("web", "robot", "sesame")},
		Command: []string{"sh", "-c", `trap exit TERM; echo >>runs; echo "$(cat /word) run $(wc -l <runs)$DOCKER_AUTH_CONFIG."; until rm quit 2>/dev/null; do sleep 0.05; done`},
		Ready:   []string{"sh", "-c", `[ -z "$DOCKER_AUTH_CONFIG" ]`},
	}
	c.Deploy(service)
	c.AwaitSettled("web")
	awaitPrinted(c, "old run 1.", "logs", "web/0")
	dataDir := c.Path("h1")
	checkNowhere(t, dataDir, r.Token("robot", "sesame"))

	r.Intercept(registry.Away)
	c.Agents["h1"].Kill()
	c.Agents["h1"].Start()
	c.AwaitSettled("web")
	expect.NoError(t, os.WriteFile(filepath.Join(dataDir, "services/web/0/quit"), nil, 0o600))
	awaitPrinted(c, "old run 2.", "logs", "web/0")
	c.AwaitSettled("web")

	// The old process goes on until the new image is here.
	pushed := r.Push("web:2", next)
	service.Image = pushed.Name + "@" + pushed.Digest
	c.Deploy(service)
	awaitPrinted(c, "waiting for its image's registry", "why", "web")
	checkWhole(t, c.Billet("exec", "web/0", "--", "cat", "/word"), "old\n")
	r.Intercept(nil)
	awaitPrinted(c, "next run 3.", "logs", "web/0")

	c.DeleteService("web")
	expect.Eventually(t, func() error {
		left, _ := filepath.Glob(filepath.Join(dataDir, "supervisor/images/*/*"))
		return expect.That(len(left) == 0, "the cache still has %q", left)
	})
}

// An agent that is not root marks deletions in another way, and cannot write where a layer's modes forbid it.
func TestPullUnderAnOrdinaryUsersAgent(t *testing.T) {
	t.Parallel()
	image := imageSaying(t, "readable")
	image.Config.User = "app"
	image.Layers = append(image.Layers,
		registry.Layer{registry.File("a/deleted", ""), registry.File("a/kept", ""), registry.File("b/covered", "")},
		registry.Layer{
			registry.File("a/.wh.deleted", ""),
			registry.Dir("b").With(0, 0, 0o555), registry.File("b/.wh..wh..opq", ""), registry.File("b/new", "").With(7, 7, 0),
		})
	name := registry.Start(t).Push("app", image).Name

	c := harness.StartSecured(t, false)
	credentials := c.WriteFile("h2.creds", harness.ReadFile(t, c.Creds("hosts/h2")))
	expect.NoError(t, errors.Join(os.Chmod(filepath.Dir(c.Dir), 0o755), os.Mkdir(c.Path("h2"), 0o700)))
	expect.NoError(t, errors.Join(os.Chown(credentials, int(poolUser), int(poolUser)), os.Chown(c.Path("h2"), int(poolUser), int(poolUser))))
	id := fmt.Sprint(poolUser)
	c.Agents["h2"] = c.Launch("h2", need.Tool(t, "setpriv"), []string{
		"--reuid", id, "--regid", id, "--clear-groups", "--pdeathsig", "keep",
		"runtime-agent", "--creds", credentials, "--data-dir", c.Path("h2"), "--zone", "h2", "--memory-threshold", "100", "--oci-runtime", "runc",
	})
	c.AwaitHost("h2", api.HostUp)
	got := c.Run("billet", "run", "--creds", c.Creds("clients/ann"), "--zone", "h2", "--image", name, "--", "sh", "-c", "cat /b/new /word; echo /a/* /b/*")
	checkWhole(t, got, "readable\n/a/kept /b/new\n")
}

// checkNowhere checks that no file of an agent's holds a secret.
func checkNowhere(t *testing.T, dir, secret string) {
	t.Helper()
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(harness.ReadFile(t, path), secret) {
			t.Errorf("%s holds the secret", path)
		}
		return nil
	})
}

func TestPrivateImages(t *testing.T) {
	t.Parallel()
	image := imageSaying(t, "private")
	image.Config.User = "app"
	r := registry.Start(t)
	anns, hosts := r.Push("anns:1", image), r.Push("hosts:1", imageSaying(t, "the host's"))
	annsLogin := "DOCKER_AUTH_CONFIG=" + r.Allow("anns", "ann", "sesame")

	c := harness.StartSecured(t, false)
	expect.NoError(t, os.Chmod(filepath.Dir(c.Dir), 0o711))
	expect.NoError(t, os.Chmod(c.Dir, 0o711))
	c.Agents["h1"].Stop()
	hostsLogin := c.WriteFile("registry-auth", r.Allow("hosts", "host", "hunter2"))
	directory := accounts.New(t)
	directory.Add("ann", 52001)
	directory.Add("bob", 52002)
	c.Env = []string{"PATH=" + directory.Path()}
	agent := c.Launch("h2", "runtime-agent", append(c.AgentArgs("h2", "h2"),
		"--server", c.URL, "--run-as-submitter", "--registry-auth", hostsLogin, "--log-level", "debug"))
	c.Env = nil
	c.AwaitHost("h2", api.HostUp)
	run := func(client string, args ...string) harness.Result {
		return c.Run("billet", slices.Concat([]string{"run", "--creds", c.Creds("clients/" + client), "--zone", "h2"}, args)...)
	}

	const script = `echo $(cat /word) $(id -un) $(stat -c %U /home/app /word) $(head -1 /proc/self/uid_map) $DOCKER_AUTH_CONFIG`
	checkWhole(t, run("ann", "--env", annsLogin, "--image", anns.Name, "--", "sh", "-c", script), "private app app root 1000 52001 1\n")
	if got := run("bob", "--image", anns.Name+"@"+anns.Digest); got.Code != 125 || !strings.Contains(got.Stderr, "UNAUTHORIZED") {
		t.Errorf("bob ran ann's image: %+v", got)
	}
	for _, client := range []string{"ann", "bob"} {
		checkWhole(t, run(client, "--image", hosts.Name), "the host's\n")
	}
	for _, path := range []string{hostsLogin, c.Path("h2/supervisor/images/items")} {
		if got := run("bob", "--", "sh", "-c", `ls "$0"/. || grep auths "$0"`, path); got.Code == 0 {
			t.Errorf("a task reads %s: %+v", path, got)
		}
	}
	for _, secret := range []string{r.Token("ann", "sesame"), r.Token("host", "hunter2")} {
		checkNowhere(t, c.Path("h2"), secret)
		if strings.Contains(agent.Log(), secret) {
			t.Error("the agent's log holds a login")
		}
	}
}
