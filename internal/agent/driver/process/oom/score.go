// Package oom ranks attempts for the kernel's out-of-memory killer, and finds out
// which attempt a killed process belonged to.
package oom

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
)

// When a host runs out of memory, Linux kills the process with the highest score: the
// thousandths of the host's memory that it uses, plus its oom_score_adj.
const (
	maxScoreAdj = 1000
	// limitedMargin is how far an attempt under a memory limit ranks above the supervisor.
	limitedMargin = 500
	// rankAgainAfter is how long after a start the attempt's processes are ranked again.
	rankAgainAfter = 50 * time.Millisecond
)

// ScoreAdj returns the adjustment under which a process scores over 1000 only once
// it uses more than the request. Without a request it always does.
func ScoreAdj(request, hostMemory int64) int {
	if request <= 0 || hostMemory <= 0 {
		return maxScoreAdj
	}
	share := min(float64(request)/float64(hostMemory), 1)
	return max(maxScoreAdj-1-int(share*maxScoreAdj), 1)
}

// ownScoreAdj is what a new process inherits. ok is false where there is no such thing.
var ownScoreAdj = sync.OnceValues(func() (adj int, ok bool) { return readScoreAdj(os.Getpid()) })

func scoreAdjFile(pid int) string { return proc.Dir(pid) + "/oom_score_adj" }

func readScoreAdj(pid int) (adj int, ok bool) {
	text, _ := os.ReadFile(scoreAdjFile(pid))
	adj, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return adj, err == nil
}

// writeScoreAdj ignores failure, which means that the process has ended or is setuid.
func writeScoreAdj(pid, adj int) {
	fd, err := syscall.Open(scoreAdjFile(pid), syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	_, _ = syscall.Write(fd, []byte(strconv.Itoa(adj)))
	_ = syscall.Close(fd)
}

// Rank sets the oom_score_adj of an attempt that has just started, whose processes the function
// lists. The caller must call stop before it releases the group, which may be nil.
//
// Go cannot set the value between fork and exec, so the first process may already have
// children with the supervisor's value. They are looked for at once, and again a little
// later, for any that was being forked at that moment.
func Rank(pid int, group *cgroup.Group, adj int, processes func() []int) (stop func()) {
	inherited, ok := ownScoreAdj()
	if !ok {
		return func() {}
	}
	adj = cmp.Or(adj, maxScoreAdj)
	if group != nil && group.MemoryLimit() > 0 {
		// It cannot exceed its request, so it need not be killed before the host's other programs.
		adj = min(adj, max(inherited+limitedMargin, 0))
	}
	writeScoreAdj(pid, adj)
	rankChildren := func() {
		for _, child := range processes() {
			if child == pid {
				continue
			}
			if its, ok := readScoreAdj(child); ok && its == inherited {
				writeScoreAdj(child, adj)
			}
		}
	}
	// Without a group, the search reads all of /proc, so it is put off and a short task never pays for it.
	if group != nil {
		rankChildren()
	}
	done := make(chan struct{})
	recheck := time.AfterFunc(rankAgainAfter, func() {
		defer close(done)
		rankChildren()
	})
	return sync.OnceFunc(func() {
		if !recheck.Stop() {
			<-done
		}
	})
}
