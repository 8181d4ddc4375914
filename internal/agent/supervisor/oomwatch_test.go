package supervisor

import (
	"os/exec"
	"testing"

	"github.com/billet-sched/billet/tests/need"
)

func TestKillIsAttributedWithoutCgroups(t *testing.T) {
	const hostMemory = 256 << 20
	f, host := smallHost(t, "memory")
	set(t, host, "memory.limit_in_bytes", hostMemory)
	set(t, host, "memory.swappiness", 0)

	f.start(script("alone", "dd if=/dev/zero bs=400M count=1 | wc -c"))
	f.wantEnd("alone", Exited, 137, "out of memory: the host ran out")

	neighbour := script("neighbour", "dd if=/dev/zero bs=150M count=1 | { head -c 1; echo $$ > full; "+untilReleased+"wc -c; }")
	neighbour.OOMScoreAdj = OOMScoreAdj(170<<20, hostMemory)
	f.start(neighbour)
	pidIn(t, f.WorkDir("neighbour"), "full")

	// The shell runs on long after the kill.
	f.start(script("growing", grow+" | wc -c; echo $$ > killed; "+untilReleased))
	pidIn(t, f.WorkDir("growing"), "killed")
	f.start(script("bystander", "true"))
	f.wantEnd("bystander", Exited, 0, "")
	f.release("neighbour")
	f.wantEnd("neighbour", Exited, 0, "")
	f.release("growing")
	f.wantEnd("growing", Exited, 137, "out of memory: the host ran out")
}

// grow grows by 4 MiB at a time until it is killed.
const grow = `awk 'BEGIN { s = "x"; for (i = 0; i < 22; i++) s = s s; for (;;) { kept[n++] = s n; system("sleep 0.05") } }'`

func TestKillOfAnotherProgramFailsNoTask(t *testing.T) {
	f, host := smallHost(t, "memory")
	set(t, host, "memory.limit_in_bytes", 128<<20)
	set(t, host, "memory.swappiness", 0)
	for key, hog := range map[string]string{"slow": grow, "fast": "dd if=/dev/zero of=/dev/null bs=400M count=1"} {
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
	f, host := smallHost(t, "memory")
	set(t, host, "memory.limit_in_bytes", 128<<20)
	set(t, host, "memory.swappiness", 0)
	f.start(script("bystander", untilReleased))
	f.start(script("victim", need.Tool(t, "timeout")+" 60 "+grow+" | wc -c; echo $$ > killed; "+untilReleased))
	pidIn(t, f.WorkDir("victim"), "killed")
	f.release("bystander")
	if s := f.wantEnd("bystander", Exited, 0, ""); s.Reason != "" {
		t.Errorf("the bystander's reason is %q", s.Reason)
	}
	f.release("victim")
	f.wantEnd("victim", Exited, 137, "out of memory: the host ran out")
}
