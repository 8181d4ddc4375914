package supervisor

import (
	"fmt"
	"testing"
	"time"
)

const floodSize, floodLimit = 2_000_000, 64 << 10

// flood prints far more than its limit and a pipe hold, and waits an hour for its follower.
func flood(key string) Spec {
	spec := script(key, fmt.Sprintf("head -c %d /dev/zero", floodSize))
	spec.OutputLimit, spec.FollowerWait = floodLimit, time.Hour
	return spec
}

// awaitStall returns once an attempt has stored as much as it may without dropping any.
func (f *fixture) awaitStall(key string) {
	eventually(f.t, "the limit is reached", func() bool { return sizeOf(f.dir.attempt(key)) > floodLimit*7/8 })
}

func (f *fixture) followWithHold(key string) (read, dropped int64) {
	for out := (Output{}); !out.Done; {
		f.Hold(Hold{Key: key, Follower: "f", Read: out.Next(), For: time.Hour})
		out = f.read(key, out.Next())
		read += int64(len(out.Stdout.Data))
		dropped += out.Stdout.Dropped
		if size := sizeOf(f.dir.attempt(key)); size > floodLimit+maxPipeSize {
			f.t.Fatalf("%d bytes on disk", size)
		}
	}
	return read, dropped
}

func TestFollowerThatComesLateAndLagsGetsEveryByte(t *testing.T) {
	f := open(t, t.TempDir())
	f.start(flood("a"))
	f.awaitStall("a")
	if read, dropped := f.followWithHold("a"); read != floodSize || dropped > 0 {
		t.Errorf("read %d bytes, and %d were dropped", read, dropped)
	}
	f.wantEnd("a", Exited, 0, "")
}

func TestHoldOutlastsARestartOfTheAgent(t *testing.T) {
	dir := t.TempDir()
	f := open(t, dir)
	f.start(flood("a"))
	f.Hold(Hold{Key: "a", Follower: "f", For: time.Hour})
	f.awaitStall("a")
	f.close()
	if read, dropped := open(t, dir).followWithHold("a"); read != floodSize || dropped > 0 {
		t.Errorf("read %d bytes, and %d were dropped", read, dropped)
	}
}

func TestTaskGoesOnWithoutAFollowerThatDiedLeftOrNeverCame(t *testing.T) {
	f := open(t, t.TempDir())
	f.start(flood("died"))
	f.awaitStall("died")
	f.Hold(Hold{Key: "died", Follower: "f", For: 50 * time.Millisecond})

	f.start(flood("left"))
	f.Hold(Hold{Key: "left", Follower: "f", For: time.Hour})
	f.awaitStall("left")
	f.Hold(Hold{Key: "left", Follower: "f"})

	never := flood("never")
	never.FollowerWait = 50 * time.Millisecond
	f.start(never)
	for _, key := range []string{"died", "left", "never"} {
		f.wantEnd(key, Exited, 0, "")
	}
}

func TestHeldTaskCanBeStoppedAndKeepsWhatItWrote(t *testing.T) {
	f := open(t, t.TempDir())
	f.start(flood("a"))
	f.Hold(Hold{Key: "a", Follower: "f", For: time.Hour})
	f.awaitStall("a")
	f.Stop("a")
	f.wantEnd("a", Stopped, 143, "stopped")
	if _, _, dropped := f.output("a"); dropped > 0 {
		t.Errorf("%d bytes were dropped", dropped)
	}
}

func TestJanitorSparesWhatAFollowerReads(t *testing.T) {
	f := open(t, t.TempDir())
	f.leave("tasks/a", time.Hour)
	j := f.janitor(Retention{Bytes: 1})
	j.survey(t.Context())
	f.Hold(Hold{Key: "a", Follower: "f", For: time.Hour})
	f.wantLeft(j, "tasks/a")
	f.Hold(Hold{Key: "a", Follower: "f"})
	f.wantLeft(j, "")
}
