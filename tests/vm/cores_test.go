//go:build linux && amd64 && !race

package vm

import (
	"strings"
	"testing"
)

// checkDedicatedCores comes last, since the second CPU that it starts makes the guest slower.
func checkDedicatedCores(t *testing.T) {
	sh(t, "echo 1 > /sys/devices/system/cpu/cpu1/online")
	// The first has tasks run in a scope, and the second beneath the service.
	for _, killMode := range []string{"process", "control-group"} {
		reconfigure(t, "KillMode="+killMode)
		const widen = "taskset -p 3 $$ >/dev/null || exit"
		earlier := start(t, "earlier-"+killMode, "")
		bench := start(t, "bench-"+killMode, widen, "--cpu", "1", "--dedicated-cores")
		wantCPUs(t, "0", earlier)
		if killMode == "process" {
			sh(t, "systemctl restart billet-agent; systemctl daemon-reload")
		}
		later := start(t, "later-"+killMode, widen, "--memory", "64Mi")
		wantCPUs(t, "1", bench)
		wantCPUs(t, "0", earlier, later)
		bench.finish(t)
		wantCPUs(t, "0-1", earlier, later)
		earlier.finish(t)
		later.finish(t)

		whole := start(t, "whole-"+killMode, "", "--cpu", "2", "--dedicated-cores")
		wantCPUs(t, "0-1", whole)
		whole.finish(t)
	}
}

func wantCPUs(t *testing.T, want string, tasks ...task) {
	t.Helper()
	for _, k := range tasks {
		got := sh(t, `grep Cpus_allowed_list /proc/"$1"/status`, k.pid)
		if !strings.HasSuffix(got, "\t"+want) {
			t.Errorf("%s has %s, want %s", k.id, got, want)
		}
	}
}
