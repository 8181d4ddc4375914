package compose

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
	"github.com/billet-sched/billet/tests/need"
)

func TestOnDocker(t *testing.T) {
	if dir := os.Getenv(engineDirVariable); dir != "" {
		testInNamespaces(t, dir)
		return
	}
	need.Slow(t, "builds the image and runs compose.yaml on a Docker engine")
	need.Root(t)
	for _, tool := range []string{"unshare", "ip", "tar", "busybox", "containerd", "dockerd", "docker", "docker-compose"} {
		need.Tool(t, tool)
	}
	expect.NoError(t, need.Sources())
	for _, name := range []string{"compose.yaml", "Dockerfile", ".dockerignore"} {
		harness.ReadFile(t, filepath.Join(harness.Checkout, name))
	}
	// There is no network inside.
	goCommand(t, "mod", "download")
	rerunInNamespaces(t)
}

func testInNamespaces(t *testing.T, dir string) {
	engine := startDocker(t, dir)
	traces := &harness.TraceReceiver{T: t}
	// step ends the test if a part fails. Each part begins without containers or volumes.
	step := func(name string, test func(docker)) {
		passed := t.Run(name, func(t *testing.T) {
			d := docker{t: t, dir: dir}
			defer d.compose("down", "--volumes")
			test(d)
		})
		if !passed {
			t.FailNow()
		}
	}
	importImages(engine, traces)
	step("the image builds", func(d docker) { d.compose("--profile", "cli", "build") })
	step("services start in order", testStartOrder)
	step("services are confined", testConfinement)
	step("the pool works", func(d docker) { testPool(d, traces) })
	step("setup gives each volume its own secrets", testSecrets)
	step("setup restores what is missing", testRepair)
	step("setup refuses a pool without authority", testLostAuthority)
	step("setup begins again after an interruption", testInterruptedSetup)
}
