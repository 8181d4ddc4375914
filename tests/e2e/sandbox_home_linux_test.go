package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
)

func TestTasksOfAnOrdinaryUsersAgentCannotTakeOverItsHome(t *testing.T) {
	t.Parallel()
	need.Root(t)
	need.Sandboxes(t)
	c := harness.StartSecured(t, false)
	c.Agents["h1"].Stop()
	home := c.Path("home")
	for name, text := range map[string]string{
		"secure/ca.pem":         "",
		"secure/authority/key":  "secret",
		"secure/hosts/h2.creds": harness.ReadFile(t, c.Creds("hosts/h2")),
		"settings/agent.yaml":   "zone: h2\nmemory-threshold: 100\n",
		"tools/readme":          "",
		".profile":              "",
	} {
		expect.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700))
		expect.NoError(t, os.WriteFile(filepath.Join(home, name), []byte(text), 0o600))
	}
	expect.NoError(t, os.Chmod(filepath.Dir(c.Dir), 0o755))
	expect.NoError(t, filepath.WalkDir(home, func(path string, _ fs.DirEntry, _ error) error {
		return os.Chown(path, int(poolUser), int(poolUser))
	}))
	id := fmt.Sprint(poolUser)
	c.Agents["h2"] = c.Launch("h2", need.Tool(t, "setpriv"), []string{
		"--reuid", id, "--regid", id, "--clear-groups", "--pdeathsig", "keep",
		"env", "HOME=" + home, "PATH=" + home + "/tools:/usr/bin:/bin", filepath.Join(harness.BinDir(), "runtime-agent"),
		"--creds", home + "/secure/hosts/h2.creds", "--config", home + "/settings/agent.yaml", "--data-dir", c.Path("home/data"),
	})
	c.AwaitHost("h2", api.HostUp)

	got := c.Run("billet", "run", "--creds", c.Creds("clients/ann"), "--zone", "h2", "--workdir", home, "--", "sh", "-c", `
		for try in "cat secure/hosts/h2.creds" "cat secure/authority/key" "cat settings/agent.yaml" "cat data/journal" \
			"touch settings/agent.yaml" "mv settings old" "mv secure old" "mv data old" "touch tools/nvidia-smi" \
			"touch .profile" "rm .profile" "touch .ssh/authorized_keys" "mkdir .config/systemd/user" "mv .config old" \
			"touch result" "mv result .config/result"
		do $try >/dev/null 2>&1 && echo "$try"; done`)
	checkWhole(t, got, "touch result\nmv result .config/result\n")
}

func TestTasksOfAnOrdinaryUsersOpenPoolMayMakeNamespacesAndChangeItsHome(t *testing.T) {
	t.Parallel()
	need.Sandboxes(t)
	home := poolUser.home(t)
	c := harness.New(t, harness.Config{})
	profile := filepath.Join(home, ".profile")
	expect.NoError(t, os.WriteFile(profile, nil, 0o600))
	expect.NoError(t, os.Chown(profile, int(poolUser), int(poolUser)))
	job := filepath.Join(home, "job.yaml")
	const document = `tasks: [{command: [sh, -c, 'test $PPID = 0 && %s -rm true && echo changed >%s']}]`
	expect.NoError(t, os.WriteFile(job, fmt.Appendf(nil, document, need.Tool(t, "unshare"), profile), 0o644))

	dev := poolUser.command(c, "billet", "dev", job, "--client", "me")
	dev.Env = append(dev.Env, "HOME="+home)
	if out, err := dev.CombinedOutput(); err != nil || harness.ReadFile(t, profile) != "changed\n" {
		t.Errorf("%v: %s", err, out)
	}
}
