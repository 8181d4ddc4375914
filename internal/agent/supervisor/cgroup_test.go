package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process"
	"github.com/billet-sched/billet/tests/need"
)

var cgroupsMissing = sync.OnceValue(func() error {
	_, err := cgroup.Own().Prepare()
	return err
})

func needCgroups(t testing.TB) {
	need.Root(t)
	if err := cgroupsMissing(); err != nil {
		t.Skip(err)
	}
}

func confined(key, text string, limits cgroup.Limits) Spec {
	spec := script(key, text)
	spec.Limits = &limits
	return spec
}

// treeOf returns the directories of the tree that a running attempt is in.
func (f *fixture) treeOf(key string) (dirs []string) {
	f.started(key)
	for _, dir := range readRecord(f.dir.Record(key), key).Cgroups {
		dirs = append(dirs, filepath.Dir(dir))
	}
	if len(dirs) == 0 {
		f.t.Fatalf("%s has no cgroup", key)
	}
	return dirs
}

// detach starts a child in a session of its own, whose parent then exits.
const detach = `(setsid sh -c 'echo $$ > detached; exec sleep 600' &); `

func TestOutOfMemoryIsReportedAsSuch(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	const hog = "dd if=/dev/zero iflag=fullblock of=/dev/null bs=64M count=1"
	small := cgroup.Limits{Memory: 16 << 20}
	f := open(t, t.TempDir())
	f.start(confined("main", "exec "+hog, small))
	f.start(confined("child", hog+"; exit 3", small))
	f.start(confined("ignored", hog+"; true", small))
	f.start(confined("fits", hog, cgroup.Limits{Memory: 128 << 20}))
	f.start(confined("unlimited", hog, cgroup.Limits{}))
	f.start(confined("tiny", "true", cgroup.Limits{Memory: 1}))
	f.start(confined("killed", "kill -9 $$", small))

	f.wantEnd("main", Exited, 137, "out of memory: it went over its own limit of 16Mi")
	f.wantEnd("child", Exited, 3, "out of memory")
	f.wantEnd("ignored", Exited, 137, "out of memory")
	for key, reason := range map[string]string{"fits": "", "unlimited": "", "tiny": "", "killed": "killed by SIGKILL"} {
		if s := f.ended(key); s.Reason != reason {
			t.Errorf("%s ended as %+v", key, s)
		}
	}
}

func TestCommandStartsInsideItsCgroup(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	f := open(t, t.TempDir())
	f.start(confined("first", untilReleased, cgroup.Limits{}))
	tree := f.treeOf("first")
	const attempts = 50
	for i := range attempts {
		spec := argv(fmt.Sprint(i), []string{"cat", "/proc/self/cgroup"}, testEnv)
		spec.Limits = &cgroup.Limits{}
		f.start(spec)
	}
	for i := range attempts {
		if got, _, _ := f.output(fmt.Sprint(i)); strings.Count(got, filepath.Base(tree[0])+"/") != len(tree) {
			t.Fatalf("attempt %d ran in:\n%s", i, got)
		}
	}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/cgroup", f.SupervisorPID()))
	for _, thread := range threads {
		if got, _ := os.ReadFile(thread); strings.Contains(string(got), filepath.Base(tree[0])) {
			t.Errorf("a thread of the supervisor stayed in:\n%s", got)
		}
	}
	f.release("first")
	f.ended("first")
	f.close()
	for _, dir := range tree {
		if exists(dir) {
			t.Errorf("%s outlived its supervisor", dir)
		}
	}
}

func TestDetachedChildDiesBeforeTheEndIsReported(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	f := open(t, t.TempDir())
	spec := brief("a", detach+untilReleased)
	spec.Limits = &cgroup.Limits{}
	f.start(spec)
	child := pidIn(t, f.dir.Work("a"), "detached")
	f.release("a")
	f.wantEnd("a", Exited, 0, "")
	if alive(child) {
		t.Error("the end was reported while a detached child lived")
	}
}

func TestDetachedChildGetsTermAndItsGrace(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	f := open(t, t.TempDir())
	spec := confined("a", `setsid sh -c 'trap "`+untilReleased+`echo saved; exit" TERM; echo $$ > child; while :; do sleep 0.01; done' & wait`, cgroup.Limits{})
	wantChildToKeepItsGrace(t, f, spec)
}

func wardenOf(t *testing.T, supervisor int) (pid int) {
	t.Helper()
	eventually(t, "there is a warden", func() bool {
		processes, _ := filepath.Glob("/proc/[0-9]*")
		for _, dir := range processes {
			line, _ := os.ReadFile(dir + "/cmdline")
			if strings.HasPrefix(string(line), process.WardenName) && strings.Contains(string(line), fmt.Sprintf(".%d\x00", supervisor)) {
				_, _ = fmt.Sscanf(dir, "/proc/%d", &pid)
			}
		}
		return pid != 0
	})
	return pid
}

func TestWardenKillsAllWhenNoAgentAndNoSupervisorIsLeft(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	dir := t.TempDir()
	f := open(t, dir)
	f.start(confined("a", detach+"sleep 600 & echo $! > child; wait", cgroup.Limits{}))
	tree, supervisor := f.treeOf("a"), f.SupervisorPID()
	children := []int{pidIn(t, f.dir.Work("a"), "detached"), pidIn(t, f.dir.Work("a"), "child")}
	f.close()

	first := wardenOf(t, supervisor)
	_ = syscall.Kill(first, syscall.SIGKILL)
	eventually(t, "the first warden is gone", func() bool { return !alive(first) })
	wardenOf(t, supervisor)

	_ = syscall.Kill(supervisor, syscall.SIGKILL)
	for _, child := range children {
		eventually(t, "the child is killed", func() bool { return !alive(child) })
	}
	awaitGone(t, tree...)
	open(t, dir).wantEnd("a", Lost, -1, "supervisor")
}

func TestNextSupervisorClearsUpWhenTheWardenDiedToo(t *testing.T) {
	t.Parallel()
	needCgroups(t)
	f := open(t, t.TempDir())
	f.start(confined("a", detach+untilReleased, cgroup.Limits{}))
	tree, supervisor, child := f.treeOf("a"), f.SupervisorPID(), pidIn(t, f.dir.Work("a"), "detached")
	_ = syscall.Kill(wardenOf(t, supervisor), syscall.SIGKILL)
	_ = syscall.Kill(supervisor, syscall.SIGKILL)
	f.wantEnd("a", Lost, -1, "supervisor")
	if alive(child) {
		t.Error("the loss was reported while a detached child lived")
	}
	awaitGone(t, tree...)
}
