package supervisor

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/container"
	"github.com/billet-sched/billet/internal/agent/driver/process/proc"
	"github.com/billet-sched/billet/internal/agent/driver/sandbox"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/tests/need"
	"github.com/billet-sched/billet/tests/registry"
)

// The image's root is containerUser on the host, and its other ids begin at otherIDs.
var containerUser = &taskuser.User{Name: "nobody", UID: 65534, GID: 65534}

const otherIDs = 1_900_000_000

// containerHost is a supervisor with an image of busybox.
type containerHost struct {
	*fixture
	runtime, base string
}

func newContainerHost(t *testing.T) containerHost {
	t.Helper()
	t.Parallel()
	need.Root(t)
	return containerHost{fixture: open(t, t.TempDir()), runtime: need.Tool(t, "runc"), base: unpack(t, registry.Busybox(t)...)}
}

// unpack makes a layer for an image whose user is root.
func unpack(t *testing.T, entries ...registry.Entry) string {
	t.Helper()
	dir := t.TempDir()
	onHost := func(id int) int {
		if id == 0 {
			return containerUser.UID
		}
		return otherIDs + id
	}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name)
		switch e.Typeflag {
		case tar.TypeDir:
			must(t, os.Mkdir(path, 0o700))
		case tar.TypeSymlink:
			must(t, os.Symlink(e.Linkname, path))
			continue
		default:
			writeProgram(t, path, e.Body)
		}
		must(t, os.Chown(path, onHost(e.Uid), onHost(e.Gid)))
		must(t, os.Chmod(path, e.FileInfo().Mode()))
	}
	return dir
}

// writeProgram keeps another test's fork from holding the file open for writing.
func writeProgram(t *testing.T, path, text string) {
	t.Helper()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(t, os.WriteFile(path, []byte(text), 0o755))
}

// spec describes a script in busybox, under a layer of some more files.
func (h containerHost) spec(key, text string, more ...registry.Entry) Spec {
	spec := argv(key, []string{"sh", "-c", text}, nil)
	ids := []driver.IDRange{{Inside: 0, Host: containerUser.UID, Size: 1}, {Inside: 1, Host: otherIDs + 1, Size: 65535}}
	spec.Image = "test"
	spec.Root = &driver.Image{Layers: []string{unpack(h.t.(*testing.T), more...), h.base}, UIDs: ids, GIDs: ids}
	spec.Container = &driver.ContainerConfig{Runtime: h.runtime, Policy: sandbox.Policy{DataDir: h.dir}}
	spec.User = containerUser
	spec.KillGrace = testTimeout
	if cgroupsMissing() == nil {
		spec.Limits = &cgroup.Limits{}
	}
	return spec
}

// wantOutput runs an attempt that must succeed.
func (h containerHost) wantOutput(spec Spec, want string) {
	h.t.Helper()
	h.start(spec)
	h.wantEnd(spec.Key, Exited, 0, "")
	if stdout, stderr, _ := h.output(spec.Key); stdout != want {
		h.t.Errorf("%s printed %q, want %q; its stderr has %q", spec.Key, stdout, want, stderr)
	}
}

func (h containerHost) wantFailure(spec Spec, code int, reason string) {
	h.t.Helper()
	h.start(spec)
	h.wantEnd(spec.Key, Exited, code, reason)
}

// awaitFile waits for a container to make a file in its own directory.
func (h containerHost) awaitFile(key, name string) {
	h.t.Helper()
	h.started(key)
	eventually(h.t, name+" is made", func() bool { return exists(filepath.Join(h.dir.Work(key), name)) })
}

func TestContainerRunsWhatDockerWould(t *testing.T) {
	h := newContainerHost(t)
	for i, c := range []struct {
		entrypoint, command []string
		want                string
	}{
		{nil, nil, "image cmd\n"},
		{nil, []string{"given"}, "image given\n"},
		{[]string{"echo", "other"}, nil, "other\n"},
		{[]string{""}, []string{"echo", "alone"}, "alone\n"},
	} {
		spec := h.spec(strconv.Itoa(i), "")
		spec.Root.Entrypoint = []string{"echo", "image"}
		spec.Root.Cmd = []string{"cmd"}
		spec.Entrypoint = c.entrypoint
		spec.Command = c.command
		h.wantOutput(spec, c.want)
	}

	spec := h.spec("env", `echo $A $B $HOME $TMPDIR $BILLET_TASK_DIR $PATH $PWD; id -u; stat -c %a /tmp; cat /etc/hosts`)
	spec.Root.Env = []string{"A=image", "B=image", "PATH=/bin"}
	spec.Root.User.Home = "/root"
	spec.Env = []string{"B=task", "BILLET_TASK_DIR=/on/the/host"}
	hosts, _ := os.ReadFile("/etc/hosts")
	h.wantOutput(spec, "image task /root /tmp /work /bin /\n0\n1777\n"+string(hosts))

	h.wantFailure(h.spec("code", "exit 7"), 7, "exited with code 7")
	h.wantFailure(h.spec("signal", "kill -TERM $$"), 143, "killed by SIGTERM")
}

func TestContainerCommandFaults(t *testing.T) {
	h := newContainerHost(t)
	dynamic, err := os.ReadFile("/bin/true")
	must(t, err)
	for i, c := range []struct {
		command []string
		file    registry.Entry
		code    int
		reason  string
	}{
		{[]string{"bash"}, registry.Dir("x"), 127, `command "bash" not found in its image`},
		{[]string{"/x"}, registry.File("x", "#!/bin/bash\n"), 127, "interpreter"},
		{[]string{"/x"}, registry.File("x", string(dynamic)), 127, "needs the loader /lib"},
		{[]string{"/x"}, registry.File("x", "echo\n"), 126, "neither a program"},
		{[]string{"/x"}, registry.File("x", "#!/bin/sh\n").With(0, 0, 0o644), 126, "permission denied"},
		{[]string{"sh", "/x"}, registry.File("x", "echo a\r\necho b\r\n"), 126, "Windows line endings"},
		{[]string{"echo", strings.Repeat("x", 1<<17)}, registry.Dir("x"), 126, "too long"},
		{[]string{"echo", "\xff"}, registry.Dir("x"), 125, "UTF-8"},
		{nil, registry.Dir("x"), 125, "no command"},
		{[]string{"true"}, registry.File("work", ""), 125, "the working directory /work cannot be made in its image"},
		{[]string{"true"}, registry.Symlink("work", "/proc"), 125, "leads to /proc"},
		{[]string{"true"}, registry.Symlink("dev", "/"), 125, "/dev cannot be made in its image"},
		{[]string{"true"}, registry.Symlink("etc/passwd", "/dev/ptmx"), 125, "/etc/passwd in its container is not a file"},
	} {
		spec := h.spec(strconv.Itoa(i), "", registry.Dir("etc"), c.file)
		spec.Command = c.command
		h.wantFailure(spec, c.code, c.reason)
	}

	spec := h.spec("user", "", registry.File("x", "#!/bin/sh\n").With(7, 7, 0o700))
	spec.Command = []string{"/x"}
	spec.Root.User.UID = 1000
	h.wantFailure(spec, 126, "permission denied")

	spec = h.spec("host", "true")
	spec.Container.Runtime = need.Tool(t, "false")
	h.start(spec)
	h.wantEnd("host", HostFault, -1, "false exited with code 1")
}

func TestContainerStops(t *testing.T) {
	h := newContainerHost(t)
	// A process 1 would ignore the signal, for it has no handler.
	h.start(h.spec("plain", "touch /work/up; exec sleep 600"))
	h.awaitFile("plain", "up")
	h.Stop("plain")
	h.wantEnd("plain", Stopped, 143, "")

	spec := h.spec("own", "trap 'exit 3' USR1; sleep 600 & touch /work/up; wait")
	spec.Root.StopSignal = "SIGUSR1"
	h.start(spec)
	h.awaitFile("own", "up")
	h.Stop("own")
	h.wantEnd("own", Stopped, 3, "")

	spec = h.spec("slow", "exec sleep 600")
	spec.Timeout = time.Millisecond
	h.start(spec)
	h.wantEnd("slow", TimedOut, 143, "timed out")
}

func TestContainerBackgroundWorkFinishes(t *testing.T) {
	h := newContainerHost(t)
	for key, confined := range map[string]bool{"cgroup": true, "none": false} {
		spec := h.spec(key, `setsid sh -c "while kill -0 $$; do usleep 1000; done; touch /work/late" >/dev/null 2>&1 &`)
		if !confined {
			spec.Limits = nil
		}
		h.wantOutput(spec, "")
		if !exists(filepath.Join(h.dir.Work(key), "late")) {
			t.Errorf("%s ended before its background process", key)
		}
	}
}

func TestContainerKeepsItsLimits(t *testing.T) {
	h := newContainerHost(t)
	needCgroups(t)
	spec := h.spec("hog", "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; exec tail /dev/zero")
	spec.Limits.Memory = 64 << 20
	h.wantFailure(spec, exitKilled, "its own limit of 64Mi")
	if stdout, _, _ := h.output("hog"); stdout != "67108864\n" {
		t.Errorf("it sees its limit as %q", stdout)
	}
}

func TestContainerIsUnprivileged(t *testing.T) {
	h := newContainerHost(t)
	h.wantOutput(h.spec("root", `
		grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status
		for try in 'ls /proc/1/root/' 'cat /proc/1/environ' 'cat /proc/1/exe' 'unshare -U true' 'mount -t tmpfs x /tmp' 'mknod /tmp/x c 1 3'; do
			$try >/dev/null 2>&1 && echo "it could $try"
		done
		awk '$2 ~ "^/sys" && $3 != "tmpfs" && $4 !~ /^ro/' /proc/mounts
		set -- /proc/[0-9]*; echo $#
		mkdir /srv && chown app /srv && su app -c 'touch /srv/x && cd /work && id -u'`),
		"CapBnd:\t00000000a00425fb\nNoNewPrivs:\t1\nSeccomp:\t2\n2\n1000\n")
}

func TestOwnDirectoryLiesOverTheImages(t *testing.T) {
	h := newContainerHost(t)
	spec := h.spec("a", "./tool; rm old; mv lib moved; mkdir -m 700 out; echo x > out/x; chown -R app out",
		registry.Dir("app"), registry.File("app/tool", "#!/bin/sh\npwd\n"), registry.File("app/old", ""),
		registry.Dir("app/lib"), registry.File("app/lib/kept", ""))
	spec.Root.WorkingDir = "/app"
	spec.Outputs = []string{"."}
	h.wantOutput(spec, "/app\n")
	var left []string
	must(t, fs.WalkDir(os.DirFS(h.dir.Work("a")), ".", func(name string, entry fs.DirEntry, err error) error {
		must(t, err)
		info, err := entry.Info()
		must(t, err)
		if uid := info.Sys().(*syscall.Stat_t).Uid; int(uid) != containerUser.UID {
			t.Errorf("%s belongs to %d", name, uid)
		}
		left = append(left, name)
		return nil
	}))
	if got, want := strings.Join(left, " "), ". moved moved/kept out out/x"; got != want {
		t.Errorf("its directory has %q, want %q", got, want)
	}
	awaitGone(t, h.dir.Container("a"))
}

func TestImageOfManyLayers(t *testing.T) {
	h := newContainerHost(t)
	spec := h.spec("a", "ls /f* | wc -l")
	spec.Root.Layers = append(spec.Root.Layers, h.base)
	for i := range 127 {
		spec.Root.Layers = append(spec.Root.Layers, unpack(t, registry.File("f"+strconv.Itoa(i), "")))
	}
	h.wantOutput(spec, "127\n")
}

func TestHookRunsInItsReplicasContainer(t *testing.T) {
	h := newContainerHost(t)
	main := h.spec("main", "echo $$ > /tmp/pid; touch up; exec sleep 600")
	main.Dir = h.dir.Partition("s", 0)
	h.start(main)
	h.started("main")
	eventually(t, "the replica is up", func() bool { return exists(filepath.Join(main.Dir, "up")) })

	hook := func(key string) Spec {
		spec := h.spec(key, `[ $BILLET_PID = $(cat /tmp/pid) ] && [ -e up ] && exit 5`)
		spec.Root = nil
		spec.Container = nil
		spec.Dir = main.Dir
		spec.Beside = "main"
		spec.Env = []string{"BILLET_PID=" + strconv.Itoa(h.latest["main"].PID)}
		return spec
	}
	h.wantFailure(hook("during"), 5, "")
	h.Stop("main")
	h.wantEnd("main", Stopped, 143, "")
	h.start(hook("after"))
	if s := h.ended("after"); s.PID != 0 || s.Outcome != Exited {
		t.Errorf("a hook without a container ended as %+v", s)
	}
}

// A container can hold up the runtime, as by stopping the process that this has put into it.
func TestHeldUpRuntimeDelaysNothingElse(t *testing.T) {
	h := newContainerHost(t)
	dir := t.TempDir()
	writeProgram(t, dir+"/runtime", `#!/bin/sh
		case "$*" in *" exec "*) touch `+dir+`/held.$$; exec sleep 600; esac
		exec `+h.runtime+` "$@"`)
	awaitHeld := func(count int) {
		eventually(t, "the runtime is held up", func() bool {
			held, _ := filepath.Glob(dir + "/held.*")
			return len(held) == count
		})
	}
	ofOwner := func(owner, key, text string) Spec {
		spec := h.spec(key, text)
		spec.Owner = owner
		return spec
	}
	execIn := func(key string) protocol.SessionState {
		state, _ := h.Session(t.Context(), protocol.SessionRequest{Key: key, Caller: "c", Exec: true, Command: []string{"true"}})
		return state
	}

	main := ofOwner("ann", "main", "exec sleep 600")
	main.Container.Runtime = dir + "/runtime"
	h.start(main)
	h.started("main")
	for i := range maxLaunches {
		hook := ofOwner("ann", strconv.Itoa(i), "true")
		hook.Root = nil
		hook.Beside = "main"
		h.start(hook)
	}
	heldExec := make(chan protocol.SessionState, 1)
	go func() { heldExec <- execIn("main") }()
	awaitHeld(maxLaunches + 1)

	h.wantOutput(ofOwner("bob", "boxed", "echo ran"), "ran\n")
	h.start(script("bare", "exec sleep 600"))
	h.started("bare")
	if state := execIn("bare"); state.Refusal != "" {
		t.Errorf("a command beside another task gave %+v", state)
	}
	h.Kill("bare")

	for i := range maxLaunches {
		h.Kill(strconv.Itoa(i))
		h.wantEnd(strconv.Itoa(i), Stopped, -1, "before it started")
	}
	h.Stop("main")
	h.wantEnd("main", Stopped, 143, "")
	if state := <-heldExec; !strings.Contains(state.Reason, "stopped before it started") {
		t.Errorf("the command that was held up gave %+v", state)
	}
}

func TestDeadSupervisorLeavesNoContainer(t *testing.T) {
	h := newContainerHost(t)
	spec := h.spec("a", "echo x > /junk; touch /work/up; exec sleep 600")
	spec.Limits = nil
	h.start(spec)
	h.awaitFile("a", "up")
	pid := h.latest["a"].PID
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(mounts), string(h.dir)) {
		t.Errorf("the container's mounts are the host's too:\n%s", mounts)
	}
	must(t, syscall.Kill(h.SupervisorPID(), syscall.SIGKILL))
	h.wantEnd("a", Lost, -1, "supervisor")
	eventually(t, "its process is gone", func() bool { return !alive(pid) })
	awaitGone(t, h.dir.Container("a"))
}

func TestKilledInitFailsTheTask(t *testing.T) {
	h := newContainerHost(t)
	h.start(h.spec("a", "(while kill -0 $$; do usleep 1000; done; touch /work/alone; while :; do usleep 1000; done) 2>/dev/null &"))
	h.awaitFile("a", "alone")
	for _, pid := range proc.All() {
		info, _ := proc.Inspect(pid)
		if args, _ := proc.CommandLine(pid); info.Parent == h.SupervisorPID() && args[0] == container.InitName {
			must(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	h.wantEnd("a", Exited, exitIncomplete, "init was killed")
}

func TestContainerThatFillsTheDiskFails(t *testing.T) {
	h := newContainerHost(t)
	h.fixture = open(t, filepath.Join(need.SmallDisk(t, 64<<20), "agent"))
	h.start(h.spec("a", "while head -c 2000000 /dev/zero; do sleep 0.05; done >/big; sleep 600"))
	if s := h.ended("a"); !strings.Contains(s.Reason, "filled the host's disk") {
		t.Errorf("it ended as %+v", s)
	}
}

func TestContainersRootCountsTowardsItsDiskRequest(t *testing.T) {
	h := newContainerHost(t)
	for key, open := range map[string]string{"named": "exec 3>/big", "unnamed": "exec 3>/tmp/big; rm /tmp/big"} {
		spec := h.spec(key, open+"; head -c 3000000 /dev/zero >&3; exec sleep 600")
		spec.DiskLimit = 1 << 20
		h.wantFailure(spec, exitKilled, "over its disk request")
	}
}

func TestReplicaOnAnotherDiskGetsItsImagesFiles(t *testing.T) {
	h := newContainerHost(t)
	spec := h.spec("a", "cat old > new", registry.Dir("work"), registry.File("work/old", "text"))
	disk := need.SmallDisk(t, 1<<20)
	spec.Dir = filepath.Join(disk, "0")
	h.start(spec)
	h.wantEnd("a", Exited, 0, "")
	eventually(t, "only its directory is left", func() bool {
		left, _ := os.ReadDir(disk)
		return len(left) == 1 && exists(spec.Dir+"/new")
	})
}

func TestMountsOnlyWhatIsAllowed(t *testing.T) {
	h := newContainerHost(t)
	top, err := os.MkdirTemp("", "mounts")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	for _, dir := range []string{"", "data", "data/ref", "data/agent", "other", "data/closed", "data/closed/open"} {
		must(t, os.MkdirAll(filepath.Join(top, dir), 0o777))
		must(t, os.Chmod(filepath.Join(top, dir), 0o777))
		must(t, os.WriteFile(filepath.Join(top, dir, "file"), []byte(dir+"\n"), 0o644))
	}
	data := top + "/data"
	must(t, os.Chmod(data+"/closed", 0o700))
	must(t, os.WriteFile(data+"/secret", []byte("secret\n"), 0o644))
	must(t, os.Symlink("../other", data+"/out"))
	mounting := func(key, text string, mounts ...string) Spec {
		spec := h.spec(key, text, registry.Symlink("link", "/../../tmp"))
		spec.Mounts = mounts
		spec.Container.AllowMounts = []driver.AllowedMount{
			{Path: data, Resolved: data}, {Path: data + "/ref", Resolved: data + "/ref", ReadOnly: true},
		}
		spec.Container.Policy.Hidden = []string{data + "/agent", data + "/secret"}
		return spec
	}

	h.wantOutput(mounting("whole", "cd /d; cat file secret agent/file; touch new && echo made; touch ref/new || echo refused", data+":/d"),
		"data\nmade\nrefused\n")
	h.wantOutput(mounting("parts", "cat /tmp/a/file /etc/f /dev/r/file; touch /tmp/a/x || echo refused",
		data+":/link/a:ro", data+"/file:/etc/f", data+"/ref:/dev/r:ro"), "data\ndata\ndata/ref\nrefused\n")
	spec := mounting("workdir", "pwd; cat file")
	spec.Workdir = data
	h.wantOutput(spec, data+"\ndata\n")

	spec = mounting("over", "touch result", data+":/work")
	spec.Outputs = []string{"result"}
	h.wantFailure(spec, 125, "would hide /work, where its inputs and outputs are")
	h.wantFailure(mounting("nested", "true", data+":/d", data+"/ref:/d/missing:ro"), 125, "inside another of its mounts")

	must(t, os.Symlink("file", data+"/alias"))
	spec = mounting("pinned", "cd /d; for f in alias closed; do mv $f x || echo kept; done; cat alias", data+":/d")
	spec.Container.Policy.Pinned = []string{data + "/alias", data + "/closed"}
	h.wantOutput(spec, "kept\nkept\ndata\n")

	for i, c := range [][2]string{
		{top + "/other", top + "/other cannot be mounted, since its host's agent does not list it with --allow-mount"},
		{data + "/out", "a link leads from it"},
		{data + "/ref", "only with :ro"},
		{data + "/agent/file", "the agent's files"},
		// The runtime itself refuses this.
		{data + ":/proc/data", "its container cannot be started"},
		{data + "/missing", "no such file"},
		{data + "/closed/open", "permission denied"},
	} {
		h.wantFailure(mounting(strconv.Itoa(i), "true", c[0]), 125, c[1])
	}

	spec = h.spec("root", "cd /host; find proc ."+data+"/agent ."+top+"/billet-* -mindepth 1; cat ."+top+"/other/file")
	spec.Mounts = []string{"/:/host:ro"}
	spec.TempBase = top
	spec.Container.AllowMounts = []driver.AllowedMount{{Path: "/", Resolved: "/"}}
	spec.Container.Policy.Hidden = []string{data + "/agent"}
	h.wantOutput(spec, "other\n")
	if _, stderr, _ := h.output("root"); stderr != "" {
		t.Errorf("a hidden directory is not empty, but closed: %s", stderr)
	}
}

func TestGPUsComeThroughCDI(t *testing.T) {
	h := newContainerHost(t)
	dir, err := os.MkdirTemp("/dev", "billet-test")
	if err != nil {
		need.Lacks(t, "a /dev to make device files in")
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o755))
	const zero = 1<<8 | 5
	for _, name := range []string{"card0", "card1", "control"} {
		must(t, syscall.Mknod(filepath.Join(dir, name), syscall.S_IFCHR, zero))
		must(t, os.Chmod(filepath.Join(dir, name), 0o666))
	}
	specs := t.TempDir()
	writeProgram(t, specs+"/smi", "#!/bin/sh\necho $DRIVER; ls "+dir+"; head -c 1 "+dir+"/card1 /dev/ctl | tr -dc '\\0' | wc -c\n")
	must(t, os.WriteFile(specs+"/vendor.yaml", []byte(strings.NewReplacer("DEV", dir, "SPECS", specs).Replace(`
cdiVersion: 0.6.0
kind: example.com/gpu
devices:
- {name: "0", containerEdits: {deviceNodes: [{path: DEV/card0}]}}
- {name: "1", containerEdits: {deviceNodes: [{path: DEV/card1}]}}
containerEdits:
  env: [DRIVER=present]
  deviceNodes: [{path: /dev/ctl, hostPath: DEV/control}]
  mounts: [{hostPath: SPECS/smi, containerPath: /usr/bin/smi, options: [ro, bind]}]
`)), 0o644))
	using := func(key string, names ...string) Spec {
		spec := h.spec(key, "")
		spec.Command = []string{"smi"}
		spec.Container.CDIDirs = []string{specs}
		spec.Container.Devices = [][]string{names}
		return spec
	}
	h.wantOutput(using("known", "example.com/gpu=GPU-b", "example.com/gpu=1"), "present\ncard1\n2\n")
	h.wantFailure(using("unknown", "example.com/gpu=2"), 125, "no CDI spec in "+specs+" on its host describes example.com/gpu=2")
}

// The runtime here sets the mode that /dev/null has anyway. crun 1.8 sets its owner.
func TestARuntimeCannotChangeTheHostsNullDevice(t *testing.T) {
	h := newContainerHost(t)
	wrapper := filepath.Join(t.TempDir(), "runtime")
	writeProgram(t, wrapper, "#!/bin/sh\nchmod 666 /proc/self/fd/0 2>&- && echo changed\nexec "+h.runtime+` "$@"`)
	h.runtime = wrapper
	h.wantOutput(h.spec("null", "test -c /dev/stdin && wc -c"), "0\n")
}
