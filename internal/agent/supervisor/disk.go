package supervisor

import (
	"crypto/rand"
	"fmt"
	"os"

	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
)

// What happens as a disk fills, from first to last. A Janitor removes old directories at
// the margins in reliefSteps, which lie between these.
var (
	// Below sampleMargin, which a small disk always is, the running tasks' files are measured.
	sampleMargin = diskspace.Margin{Percent: 100, Max: diskspace.Amount{Bytes: 4 << 30, Inodes: 65536}}
	// Below blameMargin, what a task adds counts against it if the disk fills.
	blameMargin = diskspace.Margin{Percent: 25, Max: diskspace.Amount{Bytes: 1 << 30, Inodes: 16384}}
	// Below outputMargin, stored output stops growing once it has its outputShare.
	outputMargin = diskspace.Margin{Percent: 18, Max: diskspace.Amount{Bytes: 384 << 20}}
	// Below shareMargin, it stops short of that share, or many tasks together would fill the disk.
	shareMargin = diskspace.Margin{Percent: 15, Max: diskspace.Amount{Bytes: 320 << 20}}
	// Below workMargin, the host takes no new work.
	workMargin = diskspace.Margin{Percent: 6, Max: diskspace.Amount{Bytes: 128 << 20, Inodes: 1024}}
	// Below fullMargin, the disk counts as full, and the task that filled it fails.
	fullMargin = diskspace.Margin{Percent: 3, Max: diskspace.Amount{Bytes: 64 << 20, Inodes: 512}}
)

// disk measures the file system on which attempts run.
func (l layout) disk() diskspace.Disk { return diskspace.Measure(l.path("tasks")) }

// Shortage names what the host lacks on its disk to take new work, or returns "".
func (r *Runner) Shortage() string {
	disk := r.dir.disk()
	wanted := disk.Wants(workMargin)
	switch {
	case disk.Free.Bytes < wanted.Bytes:
		return fmt.Sprintf("disk space: less than %.3g MiB is free in %s", float64(wanted.Bytes)/(1<<20), r.dir)
	case disk.Free.Inodes < wanted.Inodes:
		return fmt.Sprintf("inodes: fewer than %d are free in %s", wanted.Inodes, r.dir)
	}
	return ""
}

// reserveSize is room for the journal to go on, or for a supervisor to start.
const reserveSize = 1 << 20

// KeepReserve makes the file that FreeReserve removes, unless it exists or the disk is short.
func (r *Runner) KeepReserve() {
	if present(r.dir.reserve()) || !r.dir.disk().Has(workMargin) {
		return
	}
	// A file system that compresses would store zeros in no space.
	data := make([]byte, reserveSize)
	_, _ = rand.Read(data) // It never fails.
	if os.WriteFile(r.dir.reserve(), data, 0o600) != nil {
		FreeReserve(string(r.dir))
	}
}

// FreeReserve gives a data directory's reserve back to a disk that is full.
func FreeReserve(dir string) { _ = os.Remove(layout(dir).reserve()) }
