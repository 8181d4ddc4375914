package workdir

import (
	"crypto/rand"
	"fmt"
	"os"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// Disk measures the file system on which attempts run.
func (l Layout) Disk() diskspace.Disk { return diskspace.Measure(l.path("tasks")) }

// PassingUse measures what will be free again in time: the caches, and the directories of attempts.
func (l Layout) PassingUse() diskspace.Amount {
	attempts, _ := diskspace.Used(l.path("tasks"), time.Time{})
	cache, _ := diskspace.Used(l.Cache(), time.Time{})
	images, _ := diskspace.Used(l.Images(), time.Time{})
	return attempts.Plus(cache).Plus(images)
}

// Shortage names what the host lacks on its disk to take new work, or returns "".
func (l Layout) Shortage() string {
	disk := l.Disk()
	wanted := disk.Wants(diskspace.WorkMargin())
	switch {
	case disk.Free.Bytes < wanted.Bytes:
		return fmt.Sprintf("disk space: less than %.3g MiB is free in %s", float64(wanted.Bytes)/(1<<20), l)
	case disk.Free.Inodes < wanted.Inodes:
		return fmt.Sprintf("inodes: fewer than %d are free in %s", wanted.Inodes, l)
	}
	return ""
}

// reserveSize is room for the journal to go on, or for a supervisor to start.
const reserveSize = 1 << 20

// KeepReserve makes the file that FreeReserve removes, unless it exists or the disk is short.
func (l Layout) KeepReserve() {
	if exists(l.reserve()) || !l.Disk().Has(diskspace.WorkMargin()) {
		return
	}
	// A file system that compresses would store zeros in no space.
	data := make([]byte, reserveSize)
	_, _ = rand.Read(data) // It never fails.
	if os.WriteFile(l.reserve(), data, 0o600) != nil {
		l.FreeReserve()
	}
}

// FreeReserve gives a data directory's reserve back to a disk that is full.
func (l Layout) FreeReserve() { _ = os.Remove(l.reserve()) }
