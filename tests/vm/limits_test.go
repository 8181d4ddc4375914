//go:build linux && amd64 && !race

package vm

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/fakegpu"
	"github.com/billet-sched/billet/tests/registry"
)

// addGPUs gives the guest two cards, before the agent starts. It returns the probe of package fakegpu.
func addGPUs(t *testing.T) string {
	const dir = "/dev/cards"
	probe := fakegpu.Make(t, dir)
	sh(t, `cp "$1"/bin/nvidia-smi /usr/bin; cp -r "$1"/cdi /etc; sh -c "$2" "$1"`, dir, fakegpu.Mount)
	return probe
}

func checkEnforces(t *testing.T) {
	var hosts []struct{ Enforces []string }
	expect.NoError(t, json.Unmarshal([]byte(billet(t, "hosts", "-o", "json")), &hosts))
	for _, limit := range []string{"cpu", "memory", "processes", "gpus"} {
		if len(hosts) != 1 || !slices.Contains(hosts[0].Enforces, limit) {
			t.Errorf("%s is not among what the hosts enforce: %v", limit, hosts)
		}
	}
}

func checkProcessLimit(t *testing.T) {
	sh(t, "echo max-processes: 64 >> /etc/billet/agent.yaml")
	reconfigure(t, "")
	// The inner shell gives up at the first fork that fails, and takes its children with it.
	const forker = `sh -c 'trap "kill \$children" EXIT; while :; do sleep 600 & children="$children $!"; done'; exit 3`
	billet(t, "run", "--detach", "--id", "forker", "--cpu", "0.1", "--", "sh", "-c", forker)
	if got := await(t, "forker"); got.State != "failed" || !strings.Contains(got.Reason, "its limit of 64 processes and threads") {
		t.Errorf("it ended as %+v", got)
	}
}

func checkGPUs(t *testing.T, probe string) {
	wantPrinted(t, "told  for , opens zero", probe)
	first := start(t, "first-card", "", "--gpu", "1")
	wantPrinted(t, "told 0 for GPU-b, opens GPU-b zero", probe, "--gpu", "1")
	// systemd attaches its own programs anew at a reload.
	sh(t, "systemctl daemon-reload")
	if got := billet(t, "exec", "first-card", "--", "sh", "-c", probe); got != "told 0 for GPU-a, opens GPU-a zero" {
		t.Errorf("beside the first task it printed %q", got)
	}
	t.Run("in a container", checkContainer)
	first.finish(t)
}

// checkContainer expects the first card to be in use.
func checkContainer(t *testing.T) {
	if strings.HasPrefix(sh(t, "uname -r"), "5.10.") {
		t.Skip("containers need Linux 5.12")
	}
	if !strings.Contains(billet(t, "hosts", "-o", "json"), `"images"`) {
		t.Fatal("the host runs no containers")
	}
	image := registry.Start(t).Push("busybox:1", registry.Image{Layers: []registry.Layer{registry.Busybox(t)}})
	const limits = `; cd /sys/fs/cgroup; cat memory.max cpu.weight; { echo max > memory.max; } 2>/dev/null || echo fixed`
	wantPrinted(t, fakegpu.SecondInContainer+"\n67108864\n10\nfixed", fakegpu.InContainer+limits,
		"--image", image.Name, "--gpu", "1", "--memory", "64Mi")
}
