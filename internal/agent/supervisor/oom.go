package supervisor

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/pkg/api"
)

// When a host runs out of memory, Linux kills the process with the highest score: the
// thousandths of the host's memory that it uses, plus its oom_score_adj.
const (
	maxOOMScoreAdj = 1000
	// oomMargin is how far an attempt under a memory limit ranks above the supervisor.
	oomMargin = 500
	// oomRecheck is how long after a start the attempt's processes are ranked again.
	oomRecheck = 50 * time.Millisecond
)

const reasonHostOOM = "out of memory: the host ran out, and the kernel killed one of its processes"

// OOMScoreAdj returns the adjustment under which a process scores over 1000 only once
// it uses more than the request. Without a request it always does.
func OOMScoreAdj(request, hostMemory int64) int {
	if request <= 0 || hostMemory <= 0 {
		return maxOOMScoreAdj
	}
	share := min(float64(request)/float64(hostMemory), 1)
	return max(maxOOMScoreAdj-1-int(share*maxOOMScoreAdj), 1)
}

// ownOOMScoreAdj is what a new process inherits. ok is false where there is no such thing.
var ownOOMScoreAdj = sync.OnceValues(func() (adj int, ok bool) { return readOOMScoreAdj(os.Getpid()) })

func oomScoreAdjFile(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/oom_score_adj" }

func readOOMScoreAdj(pid int) (adj int, ok bool) {
	text, _ := os.ReadFile(oomScoreAdjFile(pid))
	adj, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return adj, err == nil
}

// writeOOMScoreAdj ignores failure, which means that the process has ended or is setuid.
func writeOOMScoreAdj(pid, adj int) {
	fd, err := syscall.Open(oomScoreAdjFile(pid), syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	_, _ = syscall.Write(fd, []byte(strconv.Itoa(adj)))
	_ = syscall.Close(fd)
}

// rankForOOM sets the oom_score_adj of an attempt that has just started. The caller must
// call stop before it releases the group, which may be nil.
//
// Go cannot set the value between fork and exec, so the first process may already have
// children with the supervisor's value. They are looked for at once, and again a little
// later, for any that was being forked at that moment.
func rankForOOM(pid int, group *cgroup.Group, spec Spec) (stop func()) {
	inherited, ok := ownOOMScoreAdj()
	if !ok {
		return func() {}
	}
	adj := cmp.Or(spec.OOMScoreAdj, maxOOMScoreAdj)
	if group != nil && group.MemoryLimit() > 0 {
		// It cannot exceed its request, so it need not go before the host's other programs.
		adj = min(adj, max(inherited+oomMargin, 0))
	}
	writeOOMScoreAdj(pid, adj)
	rankChildren := func() {
		for _, child := range processesOf(pid, group) {
			if child == pid {
				continue
			}
			if its, ok := readOOMScoreAdj(child); ok && its == inherited {
				writeOOMScoreAdj(child, adj)
			}
		}
	}
	// Without a group, the search reads all of /proc, which a short task is spared.
	if group != nil {
		rankChildren()
	}
	done := make(chan struct{})
	recheck := time.AfterFunc(oomRecheck, func() {
		defer close(done)
		rankChildren()
	})
	return sync.OnceFunc(func() {
		if !recheck.Stop() {
			<-done
		}
	})
}

// processesOf lists an attempt's cgroup or, if it has none, its process group.
func processesOf(pid int, group *cgroup.Group) (pids []int) {
	if group != nil {
		return group.Processes()
	}
	for _, member := range members(pid) {
		pids = append(pids, member.pid)
	}
	return pids
}

// oomReason says why the kernel killed a process of the group for memory, or "" if it did not.
func oomReason(group *cgroup.Group) string {
	switch {
	case group == nil || !group.OutOfMemory():
		return ""
	case group.MemoryLimit() == 0:
		return reasonHostOOM + "; work with no memory request goes first"
	}
	limit := api.Quantity(group.MemoryLimit()).Text(api.Memory)
	if group.ExceededLimit() {
		return "out of memory: it went over its own limit of " + limit + ", and the kernel killed one of its processes"
	}
	return reasonHostOOM + ", though it was within its request of " + limit
}

// failForOOM amends the exit code and reason of a main process with an oomReason. An
// attempt that lost a process has an incomplete result, so it never ends with code 0.
func failForOOM(oom string, code int, reason string) (int, string) {
	if oom == "" {
		return code, reason
	}
	return cmp.Or(code, 128+int(syscall.SIGKILL)), oom + "; " + cmp.Or(reason, "the main process exited with code 0")
}
