package gcpace

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestRoomByHeapSize(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 1600, 16: 400, 64: 100, 256: 100, 512: 50, 4096: 40} {
		if got := percent(mebibytes<<20, mebibytes<<19); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d%%", mebibytes, got, want)
		}
	}
}

func TestBuffersEarnNoRoom(t *testing.T) {
	if got := percent(128<<20, 16<<20); got != 50 {
		t.Errorf("128 MiB that are mostly buffers may grow by %d%%, want 50%%", got)
	}
}

func TestThePaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	Start()
	held := make([]*byte, 100<<20/8)
	giveUp := time.Now().Add(time.Minute)
	pace := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	for {
		runtime.GC()
		metrics.Read(pace)
		if pace[0].Value.Uint64() == 100 {
			break
		}
		if time.Now().After(giveUp) {
			t.Fatal("the pace never changed")
		}
	}
	runtime.KeepAlive(held)
}
