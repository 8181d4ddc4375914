package supervisor

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process/oom"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/tests/need"
)

// smallHost puts the supervisor, before its first attempt, in a v1 cgroup that stands for a
// host with little of something. It returns the directory. tests/vm covers v2.
func smallHost(t *testing.T, controller string) (*fixture, string) {
	needCgroups(t)
	home := cgroup.Own().V1[controller]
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
	t.Parallel()
	const hostMemory = 256 << 20
	f, host := smallHost(t, "memory")
	set(t, host, "memory.limit_in_bytes", hostMemory)
	set(t, host, "memory.swappiness", 0)
	supervisor := f.SupervisorPID()
	asking := func(key, text string, request int64) Spec {
		spec := confined(key, text, cgroup.Limits{Memory: request})
		spec.OOMScoreAdj = oom.ScoreAdj(request, hostMemory)
		return spec
	}
	// dd keeps its buffer for as long as the pipe is not read.
	holding := func(size string) string {
		return "dd if=/dev/zero iflag=fullblock bs=" + size + " count=1 | { head -c 1; echo $$ > full; " + untilReleased + "wc -c; }"
	}

	f.start(asking("neighbour", holding("160M"), 180<<20))
	pidIn(t, f.dir.Work("neighbour"), "full")
	f.start(asking("greedy", "dd if=/dev/zero iflag=fullblock bs=200M count=1 | wc -c", 0))
	f.wantEnd("greedy", Exited, 137, "out of memory: the host ran out")
	f.release("neighbour")
	f.wantEnd("neighbour", Exited, 0, "")

	// This one fills its limit with page cache, which must not pass for exceeding it.
	set(t, host, "memory.limit_in_bytes", 2*hostMemory)
	f.start(asking("modest", "head -c 140000000 /dev/zero > cache; sync cache; rm cache; echo $$ > cached; "+untilReleased+
		"dd if=/dev/zero iflag=fullblock bs=110M count=1 | wc -c", 128<<20))
	pidIn(t, f.dir.Work("modest"), "cached")
	set(t, host, "memory.limit_in_bytes", 100<<20)
	f.release("modest")
	f.wantEnd("modest", Exited, 137, "the host ran out, and the kernel killed one of its processes, though it was within its request of 128Mi")

	f.start(asking("over", "dd if=/dev/zero iflag=fullblock bs=64M count=1 | wc -c", 16<<20))
	f.wantEnd("over", Exited, 137, "it went over its own limit of 16Mi")
	if f.SupervisorPID() != supervisor {
		t.Error("the supervisor was killed")
	}
}

func TestEveryProcessIsRankedWithoutCgroups(t *testing.T) {
	t.Parallel()
	if !exists("/proc/self/oom_score_adj") {
		t.Skip("this system has no oom_score_adj")
	}
	f := open(t, t.TempDir())
	for i := range 10 {
		key := strconv.Itoa(i)
		spec := script(key, "sleep 600 & echo $! > child; wait")
		spec.OOMScoreAdj = 700 + i
		f.start(spec)
		for _, pid := range []int{f.started(key).PID, pidIn(t, f.dir.Work(key), "child")} {
			eventually(t, "it is ranked", func() bool {
				adj, _ := os.ReadFile(proc.Dir(pid) + "/oom_score_adj")
				return string(adj) == fmt.Sprintln(spec.OOMScoreAdj)
			})
		}
	}
}

func TestKillIsAttributedWithoutCgroups(t *testing.T) {
	t.Parallel()
	const hostMemory = 256 << 20
	f, host := smallHost(t, "memory")
	set(t, host, "memory.limit_in_bytes", hostMemory)
	set(t, host, "memory.swappiness", 0)

	f.start(script("alone", "dd if=/dev/zero iflag=fullblock bs=400M count=1 | wc -c"))
	f.wantEnd("alone", Exited, 137, "out of memory: the host ran out")

	neighbour := script("neighbour", "dd if=/dev/zero iflag=fullblock bs=150M count=1 | { head -c 1; echo $$ > full; "+untilReleased+"wc -c; }")
	neighbour.OOMScoreAdj = oom.ScoreAdj(170<<20, hostMemory)
	f.start(neighbour)
	pidIn(t, f.dir.Work("neighbour"), "full")

	// The shell runs on long after the kill.
	f.start(script("growing", f.grow()+" | wc -c; echo $$ > killed; "+untilReleased))
	pidIn(t, f.dir.Work("growing"), "killed")
	f.start(script("bystander", "true"))
	f.wantEnd("bystander", Exited, 0, "")
	f.release("neighbour")
	f.wantEnd("neighbour", Exited, 0, "")
	f.release("growing")
	f.wantEnd("growing", Exited, 137, "out of memory: the host ran out")
}

// grow returns a command that grows by 4 MiB at a time until it is killed. At each of its first
// steps it waits for the supervisor to read something, as that does when it looks at processes.
func (f *fixture) grow() string {
	reads := fmt.Sprintf("$(head -1 /proc/%d/io | tr -dc 0-9)", f.SupervisorPID())
	awaitPoll := fmt.Sprintf("before=%s; while [ %[1]s = $before ]; do sleep 0.01; done", reads)
	return `awk 'BEGIN { s = "x"; for (i = 0; i < 22; i++) s = s s; ` +
		`for (;;) { kept[n++] = s n; if (n < 6) system("` + awaitPoll + `"); system("sleep 0.05") } }'`
}

func TestKillOfAnotherProgramFailsNoTask(t *testing.T) {
	t.Parallel()
	f, host := smallHost(t, "memory")
	set(t, host, "memory.limit_in_bytes", 128<<20)
	set(t, host, "memory.swappiness", 0)
	for key, hog := range map[string]string{"slow": f.grow(), "fast": "dd if=/dev/zero iflag=fullblock of=/dev/null bs=400M count=1"} {
		f.start(script(key, untilReleased))
		f.started(key)
		other := exec.Command("sh", "-c", "echo $$ > "+host+"/cgroup.procs; echo 1000 > /proc/self/oom_score_adj; exec "+hog)
		if err := other.Run(); err == nil || err.Error() != "signal: killed" {
			t.Fatalf("the other program ended with %v", err)
		}
		f.release(key)
		f.wantEnd(key, Exited, 0, "")
	}
}

func TestKillInAProcessGroupOfItsOwnIsAttributed(t *testing.T) {
	t.Parallel()
	f, host := smallHost(t, "memory")
	set(t, host, "memory.limit_in_bytes", 128<<20)
	set(t, host, "memory.swappiness", 0)
	f.start(script("bystander", untilReleased))
	f.start(script("victim", need.Tool(t, "timeout")+" 60 "+f.grow()+" | wc -c; echo $$ > killed; "+untilReleased))
	pidIn(t, f.dir.Work("victim"), "killed")
	f.release("bystander")
	if s := f.wantEnd("bystander", Exited, 0, ""); s.Reason != "" {
		t.Errorf("the bystander's reason is %q", s.Reason)
	}
	f.release("victim")
	f.wantEnd("victim", Exited, 137, "out of memory: the host ran out")
}
