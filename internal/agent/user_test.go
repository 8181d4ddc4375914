package agent_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

// asNobody is a rig whose data directory lies, beside a secret, where anyone can pass.
func asNobody(t *testing.T) (r *rig, secret string) {
	need.Root(t)
	r = newRig(t)
	dir, err := os.MkdirTemp("/tmp", "billet-test")
	r.must(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r.must(os.Chmod(dir, 0o755))
	secret = filepath.Join(dir, "agent.creds")
	r.must(os.WriteFile(secret, []byte("secret\n"), 0o600))
	r.cfg.DataDir, r.cfg.User, r.cfg.SecretFiles = filepath.Join(dir, "data"), "nobody", []string{secret}
	return r, secret
}

func TestTasksRunAsTheUserAndReachOnlyTheirDirectory(t *testing.T) {
	r, secret := asNobody(t)
	// The agent's temporary directory, and the first sh on its PATH, are root's alone.
	private := t.TempDir()
	r.must(os.Chmod(private, 0o700))
	r.must(os.WriteFile(filepath.Join(private, "sh"), []byte("#!/bin/false\n"), 0o700))
	t.Setenv("TMPDIR", private)
	t.Setenv("PATH", private+":"+os.Getenv("PATH"))
	r.startAgent()

	spec := follower("s")
	spec.Ready, spec.OnRoleChange = sh("id -un > ready; "+isUp), sh("id -un > hook")
	r.resync(protocol.Order{Replicas: []protocol.Replica{spec}})
	r.wantReplica("s", api.ReplicaReady, 1)
	r.place(following(spec, 2))
	r.wantReplica("s", api.ReplicaReady, 2)
	for _, name := range []string{"ready", "hook"} {
		if who, _ := os.ReadFile(r.file("s", name)); string(who) != "nobody\n" {
			t.Errorf("%s ran as %q", name, who)
		}
	}

	a := script("a", `echo $USER $(id -un) $(id -G); echo own > "$HOME/file"; cat file; test -w "$TMPDIR" && echo tmp; echo reopened > /dev/stderr
		for path; do if test -r "$path" || test -w "$path"; then echo "reached $path"; fi; done`)
	a.Command = append(a.Command, "sh", secret, fmt.Sprintf("/proc/%d/environ", os.Getpid()))
	for _, name := range []string{"", "journal", "format", "supervisor", "supervisor/socket", "tasks", "tasks/a", "tasks/a/stdout.0", "replicas/s", "services", "services/s"} {
		a.Command = append(a.Command, filepath.Join(r.cfg.DataDir, name))
	}
	r.start(a)
	groups, err := exec.Command("id", "-G", "nobody").Output()
	r.must(err)
	if stdout, stderr := r.follow("a"); stdout != "nobody nobody "+string(groups)+"own\ntmp\n" || stderr != "reopened\n" {
		t.Errorf("stdout %q, stderr %q", stdout, stderr)
	}
}

func TestLinksThatATaskPlantsLeadNowhere(t *testing.T) {
	r, secret := asNobody(t)
	r.startAgent()
	a := script("a", `for name in ../stderr.0 ../result stderr.0; do ln -s "$0" $name 2>/dev/null; done
		mv "$HOME" "$HOME.old" 2>/dev/null && echo moved; echo written >&2`)
	a.Command = append(a.Command, secret)
	r.resync(protocol.Order{Start: []protocol.Attempt{a}})
	stdout, stderr := r.follow("a")
	if kept, _ := os.ReadFile(secret); stdout != "" || stderr != "written\n" || string(kept) != "secret\n" {
		t.Errorf("stdout %q, stderr %q, and the secret is %q", stdout, stderr, kept)
	}
}

func TestUnsafeSetUpsAreRefused(t *testing.T) {
	args := os.Args
	defer func() { os.Args = args }()
	withPassword := func(r *rig) (url string) {
		url = strings.Replace(r.url, "://", "://agent:password@", 1)
		conn, err := nats.Connect(url)
		r.must(err)
		t.Cleanup(conn.Close)
		r.cfg.Conn = conn
		return url
	}
	// linkIn reaches the secret by a sound link, and then by one in a directory of this mode.
	linkIn := func(r *rig, secret, name string, mode os.FileMode) (link string) {
		link = filepath.Join(filepath.Dir(secret), name, "link")
		r.must(os.Mkdir(filepath.Dir(link), 0o700))
		r.must(os.Chmod(filepath.Dir(link), mode))
		r.must(os.Symlink("../agent.creds", link))
		r.must(os.Symlink(link, secret+".link"))
		r.cfg.SecretFiles = []string{secret + ".link"}
		return link
	}
	for want, spoil := range map[string]func(r *rig, secret string){
		"can read or change": func(r *rig, secret string) { r.must(os.Chmod(secret, 0o644)) },
		"can change":         func(r *rig, secret string) { r.must(os.Chmod(filepath.Dir(secret), 0o777)) },
		"cannot reach":       func(r *rig, secret string) { r.must(os.Chmod(filepath.Dir(secret), 0o700)) },
		"open, which holds":  func(r *rig, secret string) { linkIn(r, secret, "open", 0o777) },
		"owns the link": func(r *rig, secret string) {
			r.must(exec.Command("chown", "-h", "nobody", linkIn(r, secret, "sticky", 0o777|os.ModeSticky)).Run())
		},
		"find user":         func(r *rig, _ string) { r.cfg.User = "no-such-user" },
		"--task-user root":  func(r *rig, _ string) { r.cfg.User = "" },
		"would run as root": func(r *rig, _ string) { withPassword(r); r.cfg.User, r.cfg.SecretFiles = "", nil },
		"command line":      func(r *rig, _ string) { os.Args = []string{args[0], "--server=" + withPassword(r)} },
	} {
		r, secret := asNobody(t)
		r.cfg.Conn = r.worker
		r.must(os.Mkdir(r.cfg.DataDir, 0o700))
		spoil(r, secret)
		ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
		if err := agent.Run(ctx, r.cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Run: %v, want %q", err, want)
		}
		cancel()
		info, err := os.Stat(r.cfg.DataDir)
		r.must(err)
		if left, _ := os.ReadDir(r.cfg.DataDir); info.Mode().Perm() != 0o700 || len(left) > 0 {
			t.Errorf("%q left the data directory with mode %s and %v", want, info.Mode(), left)
		}
	}
}

func TestRootRunsTasksAsRootAndWarnsUnlessToldTo(t *testing.T) {
	need.Root(t)
	t.Parallel()
	for warnings, configure := range []func(*agent.Config){
		func(c *agent.Config) { c.User, c.SecretFiles = "root", []string{"agent.creds"} },
		func(*agent.Config) {},
	} {
		r := joined(t, configure)
		r.start(script("a", "id -u"))
		if got, _ := r.follow("a"); got != "0\n" || r.logged("tasks run as root") != warnings {
			t.Errorf("ran as %q, with %d warnings", got, r.logged("tasks run as root"))
		}
	}
}

func TestTheUserPassesThroughParentsThatTheAgentMakes(t *testing.T) {
	r, _ := asNobody(t)
	r.cfg.DataDir = filepath.Join(r.cfg.DataDir, "not", "there", "yet")
	r.startAgent()
	r.resync(protocol.Order{Replicas: []protocol.Replica{follower("s")}})
	r.wantReplica("s", api.ReplicaReady, 1)
}

// withoutLogin checks the lines of an environment that depend on the agent's account, and returns the others.
func withoutLogin(t *testing.T, env string) (rest []string) {
	t.Helper()
	self, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	login := map[string]string{}
	for line := range strings.SplitSeq(env, "\n") {
		switch name, value, _ := strings.Cut(line, "="); name {
		case "USER", "LOGNAME", "SHELL", "TMPDIR":
			login[name] = value
		default:
			rest = append(rest, line)
		}
	}
	shellWorks := exec.Command(login["SHELL"], "-c", "exit 0").Run() == nil
	if login["USER"] != self.Username || login["LOGNAME"] != self.Username || !shellWorks || !strings.Contains(login["TMPDIR"], "/billet-") {
		t.Errorf("user %s got %v", self.Username, login)
	}
	return rest
}

func TestTempDirsAreNotMadeWhereAnyUserCouldReplaceThem(t *testing.T) {
	for mode, used := range map[os.FileMode]bool{0o777: false, 0o777 | os.ModeSticky: true} {
		base, err := filepath.EvalSymlinks(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		r := newRig(t)
		r.must(os.Chmod(base, mode))
		t.Setenv("TMPDIR", base)
		r.startAgent()
		r.resync(protocol.Order{Start: []protocol.Attempt{script("a", `mktemp "$TMPDIR/XXXXXX"`)}})
		r.wantEnd("a", protocol.Exited, 0)
		if got, _ := r.follow("a"); strings.HasPrefix(got, base) != used || (r.logged("sticky bit") == 0) != used {
			t.Errorf("with a TMPDIR of mode %s, the task made %s", mode, got)
		}
	}
}

func TestTasksGoOnAndStayApartAfterACleanerHasEmptiedTheTempDir(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux keeps owners apart")
	}
	r, secret := asNobody(t)
	base := filepath.Join(filepath.Dir(secret), "tmp")
	r.must(os.Mkdir(base, 0o755))
	t.Setenv("TMPDIR", base)
	r.startAgent()
	r.resync(protocol.Order{Start: []protocol.Attempt{scriptOf("ann", "before", untilReleased+`! cat "$(cat path)"`)}})
	r.started("before")
	roots, _ := filepath.Glob(base + "/*")
	if len(roots) != 1 {
		t.Fatalf("the roots are %v", roots)
	}
	r.must(os.RemoveAll(roots[0]))

	r.start(scriptOf("bob", "after", `echo own >"$TMPDIR/file" && echo "$TMPDIR/file" >path; `+untilReleased), scriptOf("ann", "again", `touch "$TMPDIR/file"`))
	r.wantEnd("again", protocol.Exited, 0)
	var path []byte
	expect.Eventually(t, func() error {
		path, _ = os.ReadFile(filepath.Join(r.workDir("after"), "path"))
		return expect.That(len(path) > 0, "bob's task has not named its file")
	})
	r.must(os.WriteFile(filepath.Join(r.workDir("before"), "path"), path, 0o644))
	r.release("before")
	r.wantEnd("before", protocol.Exited, 0)
}
