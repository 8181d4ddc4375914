package bench

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Usage is what one process, or several together, have used. Sizes are in bytes.
type Usage struct {
	// CPUSeconds is processor time, user and system.
	CPUSeconds float64 `json:"cpu_seconds"`
	PeakRSS    int64   `json:"peak_rss"`
	// RSS is zero where there is no /proc.
	RSS int64 `json:"rss,omitempty"`
	// Heap is what is live after a collection, if one was asked for.
	Heap int64 `json:"heap,omitempty"`
}

func (u Usage) plus(v Usage) Usage {
	return Usage{u.CPUSeconds + v.CPUSeconds, u.PeakRSS + v.PeakRSS, u.RSS + v.RSS, u.Heap + v.Heap}
}

// since leaves out the processor time up to an earlier reading.
func (u Usage) since(earlier Usage) Usage {
	u.CPUSeconds -= earlier.CPUSeconds
	return u
}

func ownUsage() Usage {
	var self syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &self) // It fails only for bad arguments.
	u := Usage{CPUSeconds: time.Duration(self.Utime.Nano() + self.Stime.Nano()).Seconds()}
	if runtime.GOOS == "darwin" {
		u.PeakRSS = int64(self.Maxrss) //nolint:unconvert // Its type varies.
	}
	// On Linux, Maxrss includes what the parent held when it started this process.
	u.PeakRSS = cmp.Or(statusSize("self", "VmHWM:"), u.PeakRSS)
	u.RSS = statusSize("self", "VmRSS:")
	return u
}

// statusSize returns a size from a process's status in /proc, or zero.
func statusSize(process, name string) (bytes int64) {
	status, _ := os.ReadFile("/proc/" + process + "/status")
	if _, rest, found := strings.Cut(string(status), name); found {
		_, _ = fmt.Sscan(rest, &bytes)
	}
	return bytes << 10
}
