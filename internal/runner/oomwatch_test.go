package runner

import "testing"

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

	// The producer grows by 4 MiB at a time, and its shell runs on long after the kill.
	const grow = `awk 'BEGIN { s = "x"; for (i = 0; i < 22; i++) s = s s; for (;;) { kept[n++] = s n; system("sleep 0.05") } }'`
	f.start(script("growing", grow+" | wc -c; echo $$ > killed; "+untilReleased))
	pidIn(t, f.WorkDir("growing"), "killed")
	f.start(script("bystander", "true"))
	f.wantEnd("bystander", Exited, 0, "")
	f.release("neighbour")
	f.wantEnd("neighbour", Exited, 0, "")
	f.release("growing")
	f.wantEnd("growing", Exited, 137, "out of memory: the host ran out")
}
