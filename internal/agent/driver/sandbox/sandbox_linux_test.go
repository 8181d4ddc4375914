package sandbox_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

func TestEachOwnerHasOneSandbox(t *testing.T) {
	h := newHost(t).open()
	anns := h.run("ann", printNamespace)
	h.want("ann", printNamespace, anns)
	own, _ := os.Readlink("/proc/self/ns/pid")
	if bobs := h.run("bob", printNamespace); bobs == anns || bobs == own+"\n" || anns == own+"\n" {
		t.Errorf("ann has %q, bob %q and the host %q", anns, bobs, own)
	}
}

func TestTaskCannotHarmItsInit(t *testing.T) {
	h := newHost(t).open()
	self := copySelf(t, h.dir)
	before := h.run("ann", self+" try queue-signals; "+printNamespace)
	h.want("ann", printNamespace, before)
	h.want("ann", self+" try trace", "operation not permitted\n")
	h.want("ann", `for name in root/ cwd/ exe fd/0 environ mem; do head -c1 /proc/1/$name 2>&1 | grep -v denied; done`, "")
	h.want("ann", "grep -c 'State:.*stopped' /proc/1/status", "0\n")
}

func TestInitReapsOrphans(t *testing.T) {
	h := newHost(t).open()
	h.want("ann", `pid=$(sh -c 'sleep 0.05 >/dev/null & echo $!'); while [ -e /proc/$pid ]; do sleep 0.01; done`, "")
}

func TestDeadInitFailsItsAttemptsAndIsReplaced(t *testing.T) {
	h := newHost(t).open()
	running := h.start(h.task("ann", "sleep 600"))
	// The main process of this one has succeeded, and its work goes on.
	working := h.start(h.task("ann", "(while [ -e /proc/1 ]; do echo more >>result; sleep 0.01; done) &"))
	expect.Eventually(t, func() error {
		info, ok := proc.Inspect(working.PID)
		return expect.That(!ok || !info.Alive(), "the main process runs")
	})
	inits := h.inits()
	other := h.start(h.task("bob", until("go")))
	expect.NoError(t, expect.That(len(inits) == 1, "the inits are %v", inits))
	expect.NoError(t, syscall.Kill(inits[0], syscall.SIGKILL))

	for _, key := range []string{running.Key, working.Key} {
		if s, _ := h.finish(key); *s.ExitCode == 0 || !strings.Contains(s.Reason, "init was killed") {
			t.Errorf("%s ended with code %d, %q", key, *s.ExitCode, s.Reason)
		}
	}
	h.want("ann", `echo >"$D/go"; echo again`, "again\n")
	if s, _ := h.finish(other.Key); *s.ExitCode != 0 {
		t.Errorf("bob's task ended with %q", s.Reason)
	}
}

func TestSandboxesDieWithTheirSupervisor(t *testing.T) {
	h := newHost(t).open()
	task := h.start(h.task("ann", "sleep 600"))
	pids := append(h.inits(), task.PID)
	// With no agent attached, no other supervisor kills the task.
	expect.NoError(t, h.Close())
	expect.NoError(t, syscall.Kill(h.SupervisorPID(), syscall.SIGKILL))
	for _, pid := range pids {
		expect.Eventually(t, func() error {
			info, ok := proc.Inspect(pid)
			return expect.That(!ok || !info.Alive(), "%s lives", info.Name)
		})
	}
	h.open()
}

func TestPathsThatAnOwnerChoosesLeadNowhereElse(t *testing.T) {
	h := newHost(t)
	script := h.write("private/job", "#!/no/such/word-of-the-agent\r\n")
	program := h.path("private/true")
	data, err := os.ReadFile(need.Tool(t, "true"))
	expect.NoError(t, err)
	expect.NoError(t, os.WriteFile(program, data, 0o755))
	h.policy.Hidden = []string{h.path("private")}
	h.open()
	// The supervisor holds the directory above this task's TMPDIR open.
	h.start(h.task("bob", "sleep 600"))

	refused := func(spec supervisor.Spec) {
		t.Helper()
		s, _ := h.finish(h.start(spec).Key)
		if s.Outcome != supervisor.Exited || s.PID != 0 || strings.Contains(s.Reason, "Windows") || strings.Contains(s.Reason, "word-of") {
			t.Errorf("%q in %q ended %+v", spec.Command, spec.Workdir, s)
		}
	}
	for _, command := range []string{script, "/proc/1/root" + script, program} {
		spec := h.task("ann", "")
		spec.Command = []string{command}
		refused(spec)
	}
	for _, dir := range []string{"/proc/1/cwd" + h.path("private/none"), fmt.Sprint("/proc/", h.SupervisorPID(), "/cwd"), "/proc/self/fd/9"} {
		spec := h.task("ann", "true")
		spec.Workdir = dir
		refused(spec)
	}
	// The kernel looks for an interpreter while the new process still has the supervisor's files.
	for fd := 3; fd < 48; fd++ {
		spec := h.task("ann", "")
		spec.Command = []string{h.write("via"+strconv.Itoa(fd), fmt.Sprintf("#!/proc/self/fd/%d/../../../../../..%s\n", fd, program))}
		refused(spec)
	}
}

func TestMountsOfEndedAttemptsGo(t *testing.T) {
	h := newHost(t).open()
	const count = `grep -c " $D/data/tasks/" /proc/self/mountinfo`
	var keys []string
	for range 80 {
		spec := h.task("ann", "true")
		keys = append(keys, spec.Key)
		expect.NoError(t, h.Start(spec))
	}
	for _, key := range keys {
		h.await(key, supervisor.Status.Over)
	}
	// The kernel treats the mount of a removed directory differently.
	expect.NoError(t, os.RemoveAll(h.Dir().Work(keys[len(keys)-1])))
	h.want("ann", `until [ $(`+count+`) = 1 ] && ! [ -e ../../t79 ]; do sleep 0.05; done`, "")
}

func TestReplicaSeesTheDirectoryThatIsNowInItsPlace(t *testing.T) {
	h := newHost(t).open()
	dir := h.Dir().Partition("s", 0)
	for _, script := range []string{"echo >old", "! [ -e old ]"} {
		spec := h.task("ann", script)
		spec.Dir = dir
		spec.Tag.Note = []byte("replica")
		h.start(spec)
		if s := h.await(spec.Key, supervisor.Status.Over); s.Reason != "" {
			t.Errorf("%s: %s", script, s.Reason)
		}
		expect.NoError(t, os.Rename(dir, dir+spec.Key))
	}
}

func TestIdleSandboxesAreClosedUnlessTheyHoldADaemon(t *testing.T) {
	h := newHost(t).open()
	setsid := need.Tool(t, "setsid")
	h.run("ann", setsid+` sh -c 'echo >"$D/left"; `+until("go")+`echo >"$D/lived"' >/dev/null 2>&1 & `+until("left"))
	for n := range sandbox.MaxIdle + 4 {
		h.run(strconv.Itoa(n), "true")
	}
	expect.Eventually(t, func() error {
		n := len(h.inits())
		return expect.That(n == sandbox.MaxIdle+1, "there are %d inits", n)
	})
	h.write("go", "")
	h.want("0", until("lived"), "")
}

func TestNoThreadKeepsTheMountsOfAClosedSandbox(t *testing.T) {
	h := newHost(t).open()
	h.run("ann", "true")
	expect.NoError(t, unix.Kill(h.inits()[0], unix.SIGKILL))
	expect.Eventually(t, func() error {
		tables, err := filepath.Glob(proc.Dir(h.SupervisorPID()) + "/task/*/mountinfo")
		for _, table := range tables {
			if mounts, _ := os.ReadFile(table); strings.Contains(string(mounts), h.path("data")) {
				return fmt.Errorf("%s has the sandbox's mounts", table)
			}
		}
		return err
	})
}

func TestMountsMadeLaterReachARunningSandbox(t *testing.T) {
	needRoot(t)
	h := newHost(t)
	h.mount("none", h.path("private"), "tmpfs", 0)
	expect.NoError(t, unix.Mount("", h.path("private"), "", unix.MS_PRIVATE, ""))
	h.open()
	h.start(h.task("ann", "sleep 600"))
	namespace := h.run("ann", printNamespace)

	h.mount("none", h.path("private/later"), "tmpfs", 0)
	h.write("private/later/file", "there\n")
	h.want("ann", `cat "$D/private/later/file"; `+printNamespace, "there\n"+namespace)
	expect.NoError(t, unix.Unmount(h.path("private/later"), unix.MNT_DETACH))
	h.want("ann", `ls "$D/private/later"`, "")
}

func TestSecondMountsAreHiddenToo(t *testing.T) {
	needRoot(t)
	h := newHost(t)
	h.policy.Secrets = []string{h.write("etc/creds", "secret")}
	h.write("etc/other", "open\n")
	h.write("data/notes/file", "secret")
	h.mount(h.path("etc"), h.path("etc2"), "", unix.MS_BIND)
	h.mount(h.path("data/notes"), h.path("part"), "", unix.MS_BIND)
	h.open()
	h.want("ann", `cat "$D/etc2/other" "$D/etc2/creds" "$D/part/file" 2>/dev/null`, "open\n")

	h.mount(h.path("data"), h.path("later"), "", unix.MS_BIND)
	h.want("ann", `cat "$D/later/notes/file" 2>/dev/null`, "")
}

func TestReplacedSecretStaysHidden(t *testing.T) {
	needOrdinaryUser(t)
	h := newHost(t)
	secret := h.write("etc/creds", "secret")
	h.policy.Secrets = []string{secret}
	h.write("etc/other", "old\n")
	h.open()
	watcher := h.start(h.task("ann", until("go")+`cat "$D"/etc/* 2>/dev/null`))
	next := h.write("etc/creds.new", "secret")
	h.want("ann", `cat "$D"/etc/*`, "old\n")
	expect.NoError(t, os.Rename(next, secret))
	h.write("go", "")
	if _, stdout := h.finish(watcher.Key); stdout != "old\n" {
		t.Errorf("it read %q", stdout)
	}

	// The rest of the directory follows the host.
	expect.NoError(t, os.Rename(h.write("next", "new\n"), h.path("etc/other")))
	h.write("etc/dir/file", "")
	h.want("ann", `cd "$D/etc"; echo made >dir/made; cat other dir/made; touch creds 2>/dev/null || echo refused`, "new\nmade\nrefused\n")
}

func TestClosingADirectoryDoesNotKeepItsSecretsFromBeingHidden(t *testing.T) {
	needOrdinaryUser(t)
	h := newHost(t)
	h.policy.Secrets = []string{h.write("home/etc/creds", "secret")}
	h.open().want("ann", `chmod 0 "$D/home"`, "")
	s, stdout := h.finish(h.start(h.task("bob", `chmod 700 "$D/home"; cat "$D/home/etc/creds"`)).Key)
	expect.NoError(t, os.Chmod(h.path("home"), 0o700))
	if s.Outcome != supervisor.HostFault || stdout != "" {
		t.Errorf("it ended %+v, and printed %q", s, stdout)
	}
	h.want("bob", `ls "$D/home/etc"`, "")
}

func TestOwnFilesCannotBeReplaced(t *testing.T) {
	needOrdinaryUser(t)
	h := newHost(t)
	self := copySelf(t, h.dir)
	h.policy.ReadOnly = []string{h.write("home/bin/agent", "program\n")}
	expect.NoError(t, os.Symlink("home", h.path("link")))
	h.policy.Pinned = []string{h.dir, h.path("home"), h.path("home/bin"), h.path("link")}
	h.open()
	h.want("ann", `cd "$D"; for try in "mv home x" "mv home/bin x" "rm link" "mv data x" "rm home/bin/agent" "cp /dev/null home/bin/agent"; do
		$try 2>/dev/null && echo "$try"; done; cat link/bin/agent`, "program\n")
	// A hard link needs both ends on one mount, as a rename does.
	h.want("ann", `cd "$D"; echo >file; ln file home/bin/file`, "")
	h.want("ann", self+" try user-namespace", "operation not permitted\n")
	h.want("ann", "grep ^Cap /proc/self/status | grep -v 0000000000000000", "")
}

func TestTaskCannotStartAChildInAnotherCgroup(t *testing.T) {
	needOrdinaryUser(t)
	delegated := os.Getenv(delegatedVariable)
	if delegated == "" {
		t.Skip("only root can give it a cgroup")
	}
	h := newHost(t).open()
	self := copySelf(t, h.dir)
	other := h.task("bob", "sleep 600")
	other.Limits = new(cgroup.Limits)
	h.start(other)
	groups, _ := filepath.Glob(fmt.Sprintf("%s/billet.*.%d/[0-9]*", delegated, h.SupervisorPID()))
	expect.NoError(t, expect.That(len(groups) == 1, "bob's groups are %q", groups))
	expect.NoError(t, try("fork-into", groups))

	tree := filepath.Dir(groups[0])
	spec := h.task("ann", fmt.Sprintf(`own=%[2]s/$(sed -n 's|^0::.*/||p' /proc/self/cgroup); grep -cx $$ $own/cgroup.procs
		for dir in %[2]s %[3]s %[4]s %[4]s/..; do %[1]s try fork-into $dir >/dev/null && echo $dir; done
		echo 0 >$own/cgroup.freeze && echo changed; chmod 644 %[2]s/cgroup.procs && echo chmod`, self, tree, groups[0], delegated))
	spec.Limits = other.Limits
	if _, stdout := h.finish(h.start(spec).Key); stdout != "1\n" {
		t.Errorf("it printed %q", stdout)
	}
}

func TestKeyringsAreOnlyForOwnersWithAccountsOfTheirOwn(t *testing.T) {
	h := newHost(t).open()
	script := copySelf(t, h.dir) + " try keyring"
	h.want("ann", script, "function not implemented\n")
	h.policy.Mode = sandbox.AnyAccount
	want := ""
	if err := try("keyring", nil); err != nil {
		want = err.Error() + "\n"
	}
	h.open().want("ann", script, want)
	if want != "" || os.Geteuid() != 0 {
		return
	}
	seen := map[string]bool{}
	for range 12 {
		seen[h.run("ann", h.path("sandbox.test")+" try session-keyring")] = true
	}
	if len(seen) != 12 {
		t.Errorf("twelve attempts had the session keyrings %v", seen)
	}
}

func TestNewPolicyReachesRunningTasks(t *testing.T) {
	h := newHost(t).open()
	secret := h.write("etc/creds", "secret")
	task := h.start(h.task("ann", until("go")+`cat "$D/etc/creds" || echo refused`))
	first := h.SupervisorPID()
	h.policy.Secrets = []string{secret}
	h.open().want("bob", `cat "$D/etc/creds" 2>/dev/null; echo >"$D/go"`, "")
	if _, stdout := h.finish(task.Key); stdout != "refused\n" || h.SupervisorPID() != first {
		t.Errorf("it printed %q, under supervisor %d and then %d", stdout, first, h.SupervisorPID())
	}
}

func TestChangeOfModeRetiresTheSupervisor(t *testing.T) {
	h := newHost(t)
	policy := h.policy
	h.policy = sandbox.Policy{}
	unseparated := h.open().start(h.task("ann", until("go")))
	own, _ := os.Readlink("/proc/self/ns/pid")

	h.policy = policy
	if got := h.open().run("ann", printNamespace); got == own+"\n" || h.Unseparated() != 1 {
		t.Errorf("it ran in %q, beside %d unseparated", got, h.Unseparated())
	}
	separated := h.start(h.task("ann", until("go")))

	// A third supervisor has to wait for the first.
	expect.NoError(t, h.Close())
	if _, _, err := supervisor.Open(h.path("data"), sandbox.Policy{}); err == nil || !strings.Contains(err.Error(), "--trusted-users") {
		t.Fatalf("a third mode got %v", err)
	}
	h.open().write("go", "")
	for _, key := range []string{unseparated.Key, separated.Key} {
		if s := h.await(key, supervisor.Status.Over); s.Outcome != supervisor.Exited || s.Reason != "" {
			t.Errorf("%s ended %+v", key, s)
		}
	}
}

func TestStoppingNewProcessesHoldsUpNobody(t *testing.T) {
	h := newHost(t).open()
	// The signal reaches only the sandbox's processes, and spares the sender.
	stopper := h.start(h.task("ann", `[ $PPID = 0 ] || exit 1; until [ -e "$D/go" ]; do kill -STOP -1; done; kill -CONT -1; true`))
	// It has a long way to its program, since it closes the supervisor's files.
	program := h.write("job", "#!/bin/sh\n")
	for range 40 {
		spec := h.task("ann", "")
		spec.Command = []string{program}
		h.start(spec)
	}
	h.want("bob", `echo ran; echo >"$D/go"`, "ran\n")
	if s, _ := h.finish(stopper.Key); *s.ExitCode != 0 {
		t.Errorf("the task that stops the others ended with %q", s.Reason)
	}
}

func TestUserNamespacesUncoverNothing(t *testing.T) {
	h := newHost(t)
	h.policy.UserNamespaces = true
	h.policy.Secrets = []string{h.write("etc/creds", "secret")}
	h.write("data/notes/file", "secret")
	h.open().want("ann", need.Tool(t, "unshare")+` -rmpf --mount-proc sh -c 'id -u
		umount -l "$D/etc/creds" "$D/etc" "$D/data" "$D/data"; cat "$D/etc/creds" "$D/data/notes/file"' 2>/dev/null`, "0\n")
}
