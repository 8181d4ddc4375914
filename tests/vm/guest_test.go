//go:build linux && amd64 && !race

package vm

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func checkGuest(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(output(t, exec.Command("journalctl", "--no-pager", "--lines=150", "--quiet", "_TRANSPORT=stdout", "_TRANSPORT=journal")))
		}
	})
	version := sh(t, "systemctl --version")
	if !regexp.MustCompile(`^systemd (247|252) `).MatchString(version) || !exists("/sys/fs/cgroup/cgroup.controllers") {
		t.Fatalf("the guest must have cgroups v2 and systemd 247 or 252, and has %s", version)
	}
	t.Log(sh(t, "systemctl --version | head -n 1; uname -r; insmod /usr/lib/overlay.ko*"))
	gpuProbe := addGPUs(t)
	// These are the steps of docs/install.md.
	sh(t, `billet setup secure --servers 127.0.0.1 --hosts h1,h2 --submitters ann,bob
		mkdir -p /etc/billet/server
		cp secure/servers/n1/* /etc/billet/server
		cp secure/hosts/h1.creds /etc/billet/host.creds
		chown billet /etc/billet/server/*
		chmod 600 /etc/billet/server/* /etc/billet/host.creds /etc/billet/agent.yaml
		systemctl enable --now billet-scheduler billet-agent
		mkdir -m 777 "$1"`, gates)
	t.Setenv("NATS_CREDS", "secure/clients/ann.creds")

	t.Run("restart and kill", checkRestarts)
	t.Run("what it enforces", checkEnforces)
	t.Run("GPUs", func(t *testing.T) { checkGPUs(t, gpuProbe) })
	t.Run("separation", checkSeparation)
	t.Run("full host", checkFullHost)
	t.Run("no process slots", checkNoSlots)
	t.Run("dead supervisor", checkDeadSupervisor)
	t.Run("limits of the unit", func(t *testing.T) { checkUnitLimits(t, gpuProbe) })
	t.Run("unit that kills its tasks", checkKillingUnit)
	t.Run("separation without root", checkUnprivilegedSeparation)
	t.Run("limit on processes", checkProcessLimit)
	t.Run("dedicated cores", checkDedicatedCores)
}

func checkRestarts(t *testing.T) {
	long := start(t, "long", "", "--cpu", "0.5", "--memory", "64Mi")
	wantLimits := func() {
		t.Helper()
		wantFile(t, long.cgroup+"/cpu.weight", "50")
		wantFile(t, long.cgroup+"/memory.max", strconv.Itoa(64<<20))
	}
	wantLimits()
	if slots := sh(t, `cat "$1"/pids.max`, long.cgroup); slots == "max" {
		t.Error("a task may take every process slot")
	}
	// This leaves an empty cgroup for the next task to use.
	wantService(t, "first")

	sh(t, "systemctl restart billet-agent")
	wantLimits()
	wantService(t, "after-restart")

	killed := agentPID(t)
	sh(t, `kill -9 "$1"`, killed)
	eventually(t, "systemd has started another agent", func() bool {
		pid := agentPID(t)
		return pid != killed && pid != "0"
	})
	wantLimits()
	wantService(t, "after-kill")

	sh(t, "systemctl daemon-reload")
	wantLimits()
	long.finish(t)

	sh(t, "systemctl stop billet-agent")
	eventually(t, "the idle supervisor's scope is gone", func() bool { return !exists(long.scope()) })
	sh(t, "systemctl start billet-agent")
}

func checkFullHost(t *testing.T) {
	// The neighbour is by far the largest process, so the kernel would choose it if left to itself.
	neighbour := start(t, "neighbour", `mkfifo full; dd if=/dev/zero of=full bs=380M count=1 2>/dev/null & exec 3<full; head -c 1 <&3 >/dev/null`, "--memory", "420Mi")
	agent := agentPID(t)
	wantFile(t, "/proc/"+agent+"/oom_score_adj", "-900")
	wantFile(t, "/proc/"+neighbour.pid+"/oom_score_adj", "0")
	wantOutOfMemory(t, "greedy", "800M", "the host ran out")
	neighbour.finish(t)
	if now := agentPID(t); now != agent {
		t.Errorf("the agent was process %s, and is %s", agent, now)
	}
}

func checkNoSlots(t *testing.T) {
	running := start(t, "running", "")
	unit := filepath.Base(running.scope())
	sh(t, `systemctl set-property --runtime "$1" TasksMax=1`, unit)
	billet(t, "run", "--detach", "--id", "patient", "--cpu", "0.1", "--retries", "0", "--", "true")
	eventually(t, "the host has declined it", func() bool { return strings.Contains(billet(t, "status", "patient"), "declined") })
	sh(t, `systemctl set-property --runtime "$1" TasksMax=infinity`, unit)
	if got := await(t, "patient"); got.State != "succeeded" {
		t.Errorf("it ended as %+v", got)
	}
	running.finish(t)
}

func checkDeadSupervisor(t *testing.T) {
	orphan := start(t, "orphan", "setsid sleep 600 &")
	sh(t, `kill -9 $(awk '/^PPid/ { print $2 }' /proc/"$1"/status)`, orphan.pid)
	if got := await(t, "orphan"); got.State != "lost" {
		t.Errorf("it ended as %+v", got)
	}
	eventually(t, "its scope is gone", func() bool { return !exists(orphan.scope()) })
	wantService(t, "after-supervisor")
}

// checkUnitLimits also does without the system bus, as a minimal host does.
func checkUnitLimits(t *testing.T, gpuProbe string) {
	sh(t, "systemctl stop dbus.socket dbus.service; rm -f /run/dbus/system_bus_socket")
	reconfigure(t, "MemoryMax=200M\nCPUQuota=90%\nIPAddressDeny=192.0.2.0/24\nDeviceAllow=/dev/kmsg r")
	probe := start(t, "probe", "")
	wantFile(t, probe.scope()+"/memory.max", strconv.Itoa(200<<20))
	wantFile(t, probe.scope()+"/cpu.max", "90000 100000")
	unit := filepath.Base(probe.scope())
	for property, want := range map[string]string{"IPAddressDeny": "192.0.2.0/24", "DeviceAllow": "/dev/kmsg r"} {
		if got := sh(t, `systemctl show --value --property="$1" "$2"`, property, unit); got != want {
			t.Errorf("%s of %s is %q, want %q", property, unit, got, want)
		}
	}
	probe.finish(t)
	// A task's own filter of devices adds to the unit's, which allows no card.
	wantPrinted(t, "told 0 for GPU-a, opens zero", gpuProbe, "--gpu", "1")

	sh(t, `systemctl set-property --runtime "$1" MemoryMax=80M`, unit)
	wantOutOfMemory(t, "modest", "100M", "the host ran out, and the kernel killed one of its processes, though it was within its request", "--memory", "128Mi")
}

// checkKillingUnit has systemd's default KillMode, under which tasks must not leave the service.
func checkKillingUnit(t *testing.T) {
	reconfigure(t, "KillMode=control-group")
	checkEnforces(t)
	doomed := start(t, "doomed", "", "--memory", "64Mi")
	wantFile(t, doomed.cgroup+"/memory.max", strconv.Itoa(64<<20))

	// systemd 254 removes the empty cgroups beneath a service like this at each restart.
	wantService(t, "before-trim")
	sh(t, `rmdir "$1"/*/ 2>/dev/null || true`, filepath.Dir(doomed.cgroup))
	wantService(t, "after-trim")

	sh(t, "systemctl restart billet-agent")
	if exists("/proc/" + doomed.pid) {
		t.Error("a task outlived a service that kills all its processes")
	}
	wantService(t, "after-killing")
}
