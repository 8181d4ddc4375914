package supervisor

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

// smallHost puts the supervisor, before its first attempt, in a v1 cgroup that stands for a
// host with little of something. It returns the directory. tests/vm covers v2.
func smallHost(t *testing.T, controller string) (*fixture, string) {
	needCgroups(t)
	home := map[string]string{"memory": cgroup.Own().Memory, "pids": cgroup.Own().PIDs}[controller]
	if home == "" {
		t.Skipf("this host has no v1 %s controller", controller)
	}
	dir := filepath.Join(home, "billet.test."+rand.Text())
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cgroup.Destroy(dir); err != nil {
			t.Error(err)
		}
	})
	f := open(t, t.TempDir())
	set(t, dir, "cgroup.procs", f.SupervisorPID())
	return f, dir
}

func set(t *testing.T, dir, file string, value any) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, file), fmt.Append(nil, value), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestFullHostKillsWhoeverIsOverTheirRequest(t *testing.T) {
	const hostMemory = 256 << 20
	f, host := smallHost(t, "memory")
	set(t, host, "memory.limit_in_bytes", hostMemory)
	set(t, host, "memory.swappiness", 0)
	supervisor := f.SupervisorPID()
	asking := func(key, text string, request int64) Spec {
		spec := confined(key, text, cgroup.Limits{Memory: request})
		spec.OOMScoreAdj = OOMScoreAdj(request, hostMemory)
		return spec
	}
	// dd keeps its buffer for as long as the pipe is not read.
	holding := func(size string) string {
		return "dd if=/dev/zero bs=" + size + " count=1 | { head -c 1; echo $$ > full; " + untilReleased + "wc -c; }"
	}

	f.start(asking("neighbour", holding("160M"), 180<<20))
	pidIn(t, f.WorkDir("neighbour"), "full")
	f.start(asking("greedy", "dd if=/dev/zero bs=200M count=1 | wc -c", 0))
	f.wantEnd("greedy", Exited, 137, "out of memory: the host ran out")
	f.release("neighbour")
	f.wantEnd("neighbour", Exited, 0, "")

	// This one fills its limit with page cache, which must not pass for exceeding it.
	set(t, host, "memory.limit_in_bytes", 2*hostMemory)
	f.start(asking("modest", "head -c 140000000 /dev/zero > cache; sync cache; rm cache; echo $$ > cached; "+untilReleased+
		"dd if=/dev/zero bs=110M count=1 | wc -c", 128<<20))
	pidIn(t, f.WorkDir("modest"), "cached")
	set(t, host, "memory.limit_in_bytes", 100<<20)
	f.release("modest")
	f.wantEnd("modest", Exited, 137, "the host ran out, and the kernel killed one of its processes, though it was within its request of 128Mi")

	f.start(asking("over", "dd if=/dev/zero bs=64M count=1 | wc -c", 16<<20))
	f.wantEnd("over", Exited, 137, "it went over its own limit of 16Mi")
	if f.SupervisorPID() != supervisor {
		t.Error("the supervisor was killed")
	}
}

func TestEveryProcessIsRankedWithoutCgroups(t *testing.T) {
	if _, ok := ownOOMScoreAdj(); !ok {
		t.Skip("this system has no oom_score_adj")
	}
	f := open(t, t.TempDir())
	for i := range 10 {
		key := strconv.Itoa(i)
		spec := script(key, "sleep 600 & echo $! > child; wait")
		spec.OOMScoreAdj = 700 + i
		f.start(spec)
		for _, pid := range []int{f.started(key).PID, pidIn(t, f.WorkDir(key), "child")} {
			eventually(t, "it is ranked", func() bool {
				adj, _ := readOOMScoreAdj(pid)
				return adj == spec.OOMScoreAdj
			})
		}
	}
}

func TestOOMScoreIsOver1000OnlyBeyondTheRequest(t *testing.T) {
	const host = 64 << 30
	for _, request := range []int64{1 << 20, 1 << 30, host / 2, host * 99 / 100} {
		score := func(used int64) float64 { return float64(OOMScoreAdj(request, host)) + 1000*float64(used)/host }
		if within, over := score(request), score(request+host/500); within >= 1000 || over <= 1000 {
			t.Errorf("a request of %d scores %.1f when used, and %.1f when exceeded", request, within, over)
		}
	}
}
