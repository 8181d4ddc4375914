package supervisor

import (
	"fmt"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/workdir"
)

// pipeSize is the most that a pipe can hold.
const pipeSize = 1 << 20

const floodSize, floodLimit = 2_000_000, 64 << 10

// flood prints far more than its limit and a pipe hold, and waits an hour for its follower.
func flood(key string) Spec {
	spec := script(key, fmt.Sprintf("head -c %d /dev/zero", floodSize))
	spec.OutputLimit, spec.FollowerWait = floodLimit, time.Hour
	return spec
}

// awaitStall returns once an attempt has stored as much as it may without dropping any.
func (f *fixture) awaitStall(key string) {
	eventually(f.t, "the limit is reached", func() bool { return sizeOf(f.dir.Attempt(key)) > floodLimit*7/8 })
}

func (f *fixture) followWithLease(key string) (read, dropped int64) {
	for out := (output.Page{}); !out.Done; {
		f.Follow(output.Follower{Key: key, ID: "f", Read: out.Next(), For: time.Hour})
		out = f.read(key, out.Next())
		read += int64(len(out.Stdout.Data))
		dropped += out.Stdout.Dropped
		if size := sizeOf(f.dir.Attempt(key)); size > floodLimit+pipeSize {
			f.t.Fatalf("%d bytes on disk", size)
		}
	}
	return read, dropped
}

func TestFollowerThatComesLateAndLagsGetsEveryByte(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(flood("a"))
	f.awaitStall("a")
	if read, dropped := f.followWithLease("a"); read != floodSize || dropped > 0 {
		t.Errorf("read %d bytes, and %d were dropped", read, dropped)
	}
	f.wantEnd("a", Exited, 0, "")
}

func TestFollowersLeaseOutlastsARestartOfTheAgent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := open(t, dir)
	f.start(flood("a"))
	f.Follow(output.Follower{Key: "a", ID: "f", For: time.Hour})
	f.awaitStall("a")
	f.close()
	if read, dropped := open(t, dir).followWithLease("a"); read != floodSize || dropped > 0 {
		t.Errorf("read %d bytes, and %d were dropped", read, dropped)
	}
}

func TestTaskGoesOnWithoutAFollowerThatDiedLeftOrNeverCame(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(flood("died"))
	f.awaitStall("died")
	f.Follow(output.Follower{Key: "died", ID: "f", For: 50 * time.Millisecond})

	f.start(flood("left"))
	f.Follow(output.Follower{Key: "left", ID: "f", For: time.Hour})
	f.awaitStall("left")
	f.Follow(output.Follower{Key: "left", ID: "f"})

	never := flood("never")
	never.FollowerWait = 50 * time.Millisecond
	f.start(never)
	for _, key := range []string{"died", "left", "never"} {
		f.wantEnd(key, Exited, 0, "")
	}
}

func TestStalledTaskCanBeStoppedAndKeepsWhatItWrote(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(flood("a"))
	f.Follow(output.Follower{Key: "a", ID: "f", For: time.Hour})
	f.awaitStall("a")
	f.Stop("a")
	f.wantEnd("a", Stopped, 143, "stopped")
	if _, _, dropped := f.output("a"); dropped > 0 {
		t.Errorf("%d bytes were dropped", dropped)
	}
}

func TestCleanerSparesWhatAFollowerReads(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.leave("tasks/a", time.Hour)
	c := f.cleaner(workdir.Retention{Bytes: 1})
	c.Scan(t.Context())
	f.Follow(output.Follower{Key: "a", ID: "f", For: time.Hour})
	f.wantLeft(c, "tasks/a")
	f.Follow(output.Follower{Key: "a", ID: "f"})
	f.wantLeft(c, "")
}
