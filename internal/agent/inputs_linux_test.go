package agent_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/overlay"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/pids"
)

// listAll prints all that a task can tell of its directory's contents.
const listAll = `find . -mindepth 1 \( -type l -printf '%p -> %l\n' -o -type d -printf '%p %m %T@\n' -o -printf '%p %m %T@ %n %s\n' \) | LC_ALL=C sort
	find . -type f -exec cksum {} + | LC_ALL=C sort`

func needOverlay(t *testing.T) {
	if err := overlay.Probe(t.TempDir()); err != nil {
		need.Lacks(t, fmt.Sprintf("root, to mount an overlay (%v)", err))
	}
}

func (r *rig) mounts() []string {
	return slices.DeleteFunc(machine.MountPoints(), func(point string) bool { return !strings.HasPrefix(point, r.cfg.DataDir+"/") })
}

func (r *rig) cached(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(r.cfg.DataDir, "supervisor", "cache", pattern))
	r.must(err)
	return paths
}

// inEachView runs a test with an overlay and with copies, as a user other than the agent's.
func inEachView(t *testing.T, test func(t *testing.T, r *rig, s *store)) {
	t.Parallel()
	for _, view := range []string{"overlay", "copy"} {
		t.Run(view, func(t *testing.T) {
			t.Parallel()
			r, _ := asNobody(t)
			r.cfg.NoOverlay = view == "copy"
			if view == "overlay" {
				needOverlay(t)
			}
			s := r.serveFiles()
			r.startAgent()
			r.resync(protocol.Order{})
			test(t, r, s)
			if left := r.mounts(); len(left) > 0 {
				t.Errorf("still mounted: %q", left)
			}
		})
	}
}

func TestEachVersionOfTheInputsIsShownExactly(t *testing.T) {
	inEachView(t, func(t *testing.T, r *rig, s *store) {
		src := s.source(`mkdir -p a/b/c empty was-dir/sub locked; echo one >a/b/c/f; echo same >x; echo same >y; echo >was-file; echo >was-dir/sub/f
			echo >locked/f; chmod 555 locked; chmod 751 x; ln -s /etc link; echo >'odd:, name'`).large()
		for i, edit := range []string{
			"true",
			"echo two >a/b/c/f",
			"rm -r a/b y; chmod 644 x",
			"rm -r was-dir was-file link; echo >was-dir; mkdir was-file link; echo >link/passwd",
			"touch -d 2001-02-03 large",
		} {
			want, err := exec.Command("sh", "-c", "cd "+src.edit(edit).dir+"; "+listAll).Output()
			r.must(err)
			got := r.run(withInputs(script(fmt.Sprint("v", i), listAll+"; find . ! -user nobody"), src.input()))
			if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("after %q (-want +got):\n%s", edit, diff)
			}
			if gets, _ := s.takeGets(); i > 0 && gets > 6 {
				t.Errorf("after %q, %d chunks were fetched", edit, gets)
			}
		}
		if copies := len(r.cached("layers/*/large")); !r.cfg.NoOverlay && copies != 2 {
			t.Errorf("%d layers have the large file, which has had two versions", copies)
		}
	})
}

func TestAttemptChangesOnlyItsOwnViewAndItsOutputsShowThat(t *testing.T) {
	inEachView(t, func(t *testing.T, r *rig, s *store) {
		in := s.source("mkdir -p old/sub keep; echo in >old/sub/f; echo same >x; echo same >y; echo >keep/gone; echo kept >keep/f").large().input()
		before := r.run(withInputs(script("before", listAll), in))
		a := script("a", `set -e; stat -f -c %T .; mv -T old new; perl -e 'rename "new/sub", "keep/sub" or die $!'
			echo more >>x; cat y; rm keep/gone large; ln -s "$PWD/keep/f" latest; ln y hard`)
		stdout := r.run(withOutputs(withInputs(a, in), "keep", "x", "y", "latest", "o*"))
		if isOverlay := strings.HasPrefix(stdout, "overlay"); isOverlay == r.cfg.NoOverlay || !strings.HasSuffix(stdout, "\nsame\n") {
			t.Errorf("it printed %q", stdout)
		}
		s.wantOutputs(r.wantEnd("a", protocol.Exited, 0), map[string]string{
			"keep/f": "kept\n", "keep/sub/f": "in\n", "x": "same\nmore\n", "y": "same\n", "latest": "kept\n",
		})
		if after := r.run(withInputs(script("after", listAll), in)); after != before {
			t.Errorf("the next attempt saw changes:\n%s", cmp.Diff(before, after))
		}
		if data, _ := os.ReadFile(filepath.Join(r.workDir("a"), "x")); string(data) != "same\nmore\n" {
			t.Errorf("the file that it changed is left as %q", data)
		}
		r.eventually("the inputs that an ended attempt left unchanged have gone", func() bool {
			_, err := os.Stat(filepath.Join(r.workDir("before"), "large"))
			return os.IsNotExist(err)
		})
		reach := script("reach", `for path; do test ! -e "$path" || echo "$path"; done`)
		reach.Command = slices.Concat(reach.Command, []string{"sh"}, r.cached("*/*/*"))
		if reached := r.run(reach); reached != "" {
			t.Errorf("a task reached the cache: %s", reached)
		}
	})
}

func TestLaterInputsReplaceEarlierOnesAndFollowNoLink(t *testing.T) {
	inEachView(t, func(t *testing.T, r *rig, s *store) {
		outside := t.TempDir()
		first := s.source("mkdir -p d dir/sub; echo 1 >d/a; echo 1 >d/b; echo >dir/sub/f; ln -s " + outside + " link").large().input()
		second := s.source("mkdir d; echo 2 >d/b; echo 2 >dir").input()
		third := s.source("echo 3 >f").input()
		third.To = "link/in/"
		fourth := third
		fourth.To = "dir"
		got := r.run(withInputs(script("a", "rm large; grep -r '' . | LC_ALL=C sort"), first, second, third, fourth))
		if want := "./d/a:1\n./d/b:2\n./dir/f:3\n./link/in/f:3\n"; got != want {
			t.Errorf("it found %q", got)
		}
		if entries, _ := os.ReadDir(outside); len(entries) > 0 {
			t.Error("an input was written through a link")
		}
	})
}

func TestContentIsFetchedOnceForEachOwner(t *testing.T) {
	inEachView(t, func(t *testing.T, r *rig, s *store) {
		in := s.source("true").large().input()
		var attempts []protocol.Attempt
		for i := range 6 {
			attempts = append(attempts, withInputs(script(fmt.Sprint("a", i), "test -s large"), in))
		}
		// The first to ask is stopped, and the others carry on.
		s.allow(0)
		r.start(attempts[0])
		s.awaitRefusal()
		r.start(attempts[1:]...)
		r.order(protocol.Order{Stop: []string{"a0"}})
		if report := r.wantEnd("a0", protocol.Stopped, -1); report.Started {
			t.Error("the stopped attempt started")
		}
		// A refusal that follows the stop shows that its last request has been answered.
		s.allow(0)
		s.awaitRefusal()
		s.allow(unlimited)
		for _, a := range attempts[1:] {
			r.wantEnd(a.Key, protocol.Exited, 0)
		}
		chunks, repeats := s.takeGets()
		if repeats > 0 {
			t.Errorf("%d chunks were fetched again", repeats)
		}
		other := withInputs(script("other", "true"), in)
		other.Owner = "another"
		r.run(other)
		if gets, _ := s.takeGets(); gets != chunks {
			t.Errorf("another owner's attempt fetched %d of %d chunks", gets, chunks)
		}
	})
}

func TestOutputsOfALargeArrayAreHandedOver(t *testing.T) {
	t.Parallel()
	r := joined(t)
	s := r.serveFiles()
	manifests := []string{s.source("echo 1 >n").input().Manifest, s.source("echo 2 >n").input().Manifest, ""}
	r.update(func() {
		for i := range 600 {
			s.outputs = append(s.outputs, protocol.TaskOutputs{Task: fmt.Sprint("sweep.", i), Dir: strconv.Itoa(i), Manifest: protocol.Digest(manifests[i%3])})
		}
	})
	got := r.run(withInputs(script("a", "cat in/598/n; cat in/*/n | awk '{sum += $1} END {print NR, sum}'"), api.Input{Task: "sweep", To: "in"}))
	if got != "2\n400 600\n" {
		t.Errorf("it printed %q", got)
	}
}

func TestFetchIsReportedAndResumedAfterAKill(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	s := r.serveFiles()
	in := s.source("true").large().input()
	a := withInputs(script("a", "test -s large"), in)
	cancelled := withInputs(script("cancelled", "true"), in)
	_, kill := r.spawnAgent()
	s.allow(6)
	r.resync(protocol.Order{Start: []protocol.Attempt{a, cancelled}})
	r.await("progress", func() bool {
		// Where they share a layer, only the one that builds it has figures.
		return strings.Contains(r.reports["a"].Transfer+r.reports["cancelled"].Transfer, " of 5 MiB")
	})
	r.eventually("the chunks are cached", func() bool { return len(r.cached("chunks/*/"+strings.Repeat("?", 64))) == 6 })
	kill()

	r.update(func() { r.beat = protocol.Heartbeat{} })
	r.startAgent()
	r.resync(protocol.Order{Start: []protocol.Attempt{a}, Stop: []string{"cancelled"}})
	s.allow(unlimited)
	r.wantEnd("cancelled", protocol.Stopped, -1)
	if report := r.wantEnd("a", protocol.Exited, 0); report.Transfer != "" {
		t.Errorf("its last report says %q", report.Transfer)
	}
	if _, repeats := s.takeGets(); repeats > 0 {
		t.Errorf("%d chunks were fetched again", repeats)
	}
	r.eventually("nothing is left staged", func() bool {
		entries, err := os.ReadDir(filepath.Join(r.cfg.DataDir, "tasks", ".staging"))
		return err == nil && len(entries) == 0
	})
}

func TestBadInputsFailTheAttemptAndABadCacheDoesNot(t *testing.T) {
	t.Parallel()
	r := joined(t)
	s := r.serveFiles()
	r.start(withInputs(script("gone", "true"), api.Input{Manifest: strings.Repeat("0", 64)}))
	r.wantReason(r.wantEnd("gone", protocol.Exited, 125).Reason, "its inputs cannot be fetched to host "+hostID, "no such chunk")

	in := s.source("echo right >f").input()
	r.update(func() { s.damage = true })
	r.start(withInputs(script("damaged", "true"), in))
	r.wantReason(r.wantEnd("damaged", protocol.Exited, 125).Reason, "corrupt")
	r.update(func() { s.damage = false })

	// A power cut leaves files empty, or with other content.
	for i, content := range []string{"", "wrong", "last"} {
		if got := r.run(withInputs(script(fmt.Sprint("a", i), "cat f"), in)); got != "right\n" {
			t.Errorf("it read %q", got)
		}
		for _, chunk := range r.cached("chunks/*/*") {
			r.must(os.WriteFile(chunk, []byte(content), 0o600))
		}
	}
}

func TestCacheKeepsWhatIsInUseAcrossARestart(t *testing.T) {
	t.Parallel()
	needOverlay(t)
	r := joined(t, func(c *agent.Config) {
		c.CacheSize = 1
		c.StopTasks = false
	})
	s := r.serveFiles()
	src := s.source("echo one >f; echo below >z").large()
	r.start(withInputs(script("first", untilReleased), src.input()))
	r.started("first")
	r.start(withOutputs(withInputs(script("a", untilReleased+"cat f z; wc -c <large"), src.edit("echo two >f").input()), "f"))
	r.started("a")
	r.release("first")
	r.wantEnd("first", protocol.Exited, 0)
	r.stopAgent()

	r.cfg.StopTasks = true
	r.startAgent()
	r.resync(protocol.Order{Keep: []string{"a"}})
	r.run(withInputs(script("other", "true"), s.source("true").large().input()))
	r.eventually("only its layers are cached", func() bool { return len(r.cached("chunks/*/*")) == 0 && len(r.cached("layers/*")) == 2 })
	r.release("a")
	s.wantOutputs(r.wantEnd("a", protocol.Exited, 0), map[string]string{"f": "two\n"})
	if got, _ := r.follow("a"); got != "two\nbelow\n5242880\n" {
		t.Errorf("it printed %q", got)
	}
	r.eventually("the cache is empty", func() bool { return len(r.cached("layers/*")) == 0 })
}

func TestOverlayIsUnmountedAfterItsSupervisorDies(t *testing.T) {
	t.Parallel()
	needOverlay(t)
	r := joined(t)
	s := r.serveFiles()
	r.start(withInputs(script("a", "echo "+pids.Self+" >pid; "+untilReleased), s.source("true").large().input()))
	parent, err := r.processIn("a", "pid").Parent()
	r.must(err)
	if len(r.mounts()) != 1 {
		t.Errorf("mounted: %q", r.mounts())
	}
	r.must(syscall.Kill(parent, syscall.SIGKILL))
	r.wantEnd("a", protocol.Lost, -1)
	if left := r.mounts(); len(left) > 0 {
		t.Errorf("still mounted: %q", left)
	}
}

func TestSupervisorInAnotherMountNamespace(t *testing.T) {
	t.Parallel()
	needOverlay(t)
	r := newRig(t)
	s := r.serveFiles()
	first := exec.Command("/proc/self/exe", "agent", r.url, r.cfg.DataDir)
	first.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	r.must(first.Start())
	kill := func() { _, _ = first.Process.Kill(), first.Wait() }
	t.Cleanup(kill)
	r.resync(protocol.Order{Start: []protocol.Attempt{script("holder", untilReleased)}})
	r.started("holder")
	kill()

	r.update(func() { r.beat = protocol.Heartbeat{} })
	r.startAgent()
	r.resync(protocol.Order{Keep: []string{"holder"}})
	in := s.source("echo in >f; echo in >g").large().input()
	if got := r.run(withOutputs(withInputs(script("a", "stat -f -c %T .; echo out >>g"), in), "f", "g")); !strings.HasPrefix(got, "overlay") {
		t.Errorf("it ran on %q", got)
	}
	s.wantOutputs(r.wantEnd("a", protocol.Exited, 0), map[string]string{"f": "in\n", "g": "in\nout\n"})
}

func TestDataDirectoryThatCannotBeAnUpperLayerGetsCopies(t *testing.T) {
	t.Parallel()
	needOverlay(t)
	dir := t.TempDir()
	if err := overlay.Mount(overlay.Layers{Lower: []string{t.TempDir()}, Upper: t.TempDir(), Work: t.TempDir()}, dir); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = overlay.RemoveMountPoint(dir) })
	r := joined(t, func(c *agent.Config) { c.DataDir = dir })
	// An overlay of its own would be another device than the data directory.
	device, err := exec.Command("stat", "-c", "%d", dir).Output()
	r.must(err)
	if got := r.run(withInputs(script("a", "test -s large && stat -c %d ."), r.serveFiles().source("true").large().input())); got != string(device) {
		t.Errorf("it ran on device %q, want %q", got, device)
	}
}

func TestCopiesOfEndedAttemptsLeaveRoomForTheNext(t *testing.T) {
	t.Parallel()
	disk := need.SmallDisk(t, 32<<20)
	r := joined(t, func(c *agent.Config) {
		c.DataDir = disk
		c.NoOverlay = true
	})
	in := r.serveFiles().source("head -c 12M /dev/urandom >f; echo old >edited").input()
	for i := range 5 {
		r.run(withOutputs(withInputs(script(fmt.Sprint("a", i), "echo new >edited"), in), "edited"))
	}
	if data, _ := os.ReadFile(filepath.Join(r.workDir("a0"), "edited")); string(data) != "new\n" {
		t.Errorf("the file that it changed is left as %q", data)
	}
}

func TestInputsOnASmallDisk(t *testing.T) {
	t.Parallel()
	needOverlay(t)
	disk := need.SmallDisk(t, 32<<20)
	r := joined(t, func(c *agent.Config) { c.DataDir = disk })
	s := r.serveFiles()
	sized := func(mib int) api.Input { return s.source(fmt.Sprintf("head -c %dM /dev/urandom >f", mib)).input() }

	r.start(withInputs(script("never", "true"), s.source("truncate -s 40M f").input()))
	r.wantReason(r.wantEnd("never", protocol.Exited, 125).Reason, "they take 40 MiB", "at most")

	// Neither fits twice, so their chunks are not cached, and the second must wait for the first to end.
	r.start(withInputs(script("first", untilReleased), sized(18)))
	r.started("first")
	second := sized(18)
	r.start(withInputs(script("declined", "true"), second))
	r.wantReason(r.wantEnd("declined", protocol.Declined, -1).Reason, "no room")
	r.release("first")
	r.wantEnd("first", protocol.Exited, 0)
	r.run(withInputs(script("second", "true"), second))

	// It also takes the room that the cache gives up.
	filler := script("filler", "while :; do cat /dev/zero >>big 2>/dev/null; sleep 0.05; done")
	r.start(withOutputs(withInputs(filler, sized(4)), "big"))
	r.wantReason(r.wantEnd("filler", protocol.Exited, 137).Reason, "filled the host's disk", "which were removed")
}
