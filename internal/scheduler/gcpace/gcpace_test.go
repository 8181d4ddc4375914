package gcpace

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestRoomByHeapSize(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 1600, 16: 400, 64: 100, 256: 100, 512: 50, 4096: 40} {
		if got := percent(mebibytes << 20); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d%%", mebibytes, got, want)
		}
	}
}

func TestThePaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	Start()
	held := make([]byte, 100<<20)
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
