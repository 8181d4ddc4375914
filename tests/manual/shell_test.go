package manual

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

// insideDir is a shell's directory as its commands see it. The paths of sockets in it must be short.
const insideDir = "/run/page"

// goFlags leaves out the debug tables, which makes linking much faster and recompiles nothing.
// It keeps the caller's flags, without which go would not find its work in the cache.
var goFlags = "GOFLAGS=" + os.Getenv("GOFLAGS") + " -buildvcs=false -ldflags=-s"

// installation is the programs, built once for all pages.
type installation struct {
	bash, bin, goCache string
	env                []string
}

func install(t *testing.T) installation {
	in := installation{bash: need.Tool(t, "bash"), bin: t.TempDir()}
	if out, err := sandbox(t, in.bash, t.TempDir(), t.TempDir()).CombinedOutput(); err != nil {
		need.Lacks(t, fmt.Sprintf("the right to make user, network and mount namespaces (%v: %s)", err, out))
	}
	build := exec.Command("go", "install", "-C", repository, "./cmd/...")
	build.Env = append(os.Environ(), "GOBIN="+in.bin, goFlags)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the programs: %v\n%s", err, out)
	}
	out, err := exec.Command("go", "env", "-json").Output()
	expect.NoError(t, err)
	var goEnv map[string]string
	expect.NoError(t, json.Unmarshal(out, &goEnv))
	// A page's directory stands for the clone, but go needs the real one to find its work in the cache.
	realGo := quoted(goEnv["GOROOT"] + "/bin/go")
	clone := quoted(filepath.Dir(goEnv["GOMOD"]))
	wrapper := fmt.Sprintf("#!/bin/sh\nexec %s -C %s \"$@\"\n", realGo, clone)
	expect.NoError(t, os.WriteFile(filepath.Join(in.bin, "go"), []byte(wrapper), 0o755))
	in.goCache = goEnv["GOCACHE"]
	in.env = []string{
		"PATH=" + insideDir + "/home/go/bin:" + os.Getenv("PATH"),
		"HOME=" + insideDir + "/home",
		"TMPDIR=" + insideDir,
		"USER=ann",
		"LANG=C.UTF-8",
		goFlags,
		"GOCACHE=" + in.goCache,
		"GOMODCACHE=" + goEnv["GOMODCACHE"],
		"CGO_ENABLED=" + goEnv["CGO_ENABLED"],
	}
	return in
}

func quoted(word string) string {
	q, err := syntax.Quote(word, syntax.LangBash)
	if err != nil {
		panic(err)
	}
	return q
}

// shell is one page's bash. Its directory has the reader's home, and what each command left.
type shell struct {
	t *testing.T
	installation
	dir     string
	process *exec.Cmd
	input   io.Writer
	typed   int
	// jobs has the process ids of the background jobs that have been counted.
	jobs map[string]bool
}

func newShell(t *testing.T, in installation) *shell {
	s := &shell{t: t, installation: in, dir: t.TempDir()}
	for _, name := range []string{"examples", "deploy"} {
		expect.NoError(t, os.CopyFS(filepath.Join(s.home(), name), os.DirFS(filepath.Join(repository, name))))
	}
	// A page's "go install" finds these up to date.
	installed, err := os.ReadDir(in.bin)
	expect.NoError(t, err)
	bin := filepath.Join(s.home(), "go", "bin")
	expect.NoError(t, os.MkdirAll(bin, 0o755))
	for _, program := range installed {
		expect.NoError(t, os.Symlink(filepath.Join(in.bin, program.Name()), filepath.Join(bin, program.Name())))
	}
	s.start()
	t.Cleanup(s.stop)
	return s
}

func (s *shell) home() string { return filepath.Join(s.dir, "home") }

func (s *shell) start() {
	s.jobs = map[string]bool{}
	s.process = sandbox(s.t, s.bash, s.dir, s.goCache)
	s.process.Env = s.env
	s.process.Stderr = s.t.Output()
	var err error
	s.input, err = s.process.StdinPipe()
	expect.NoError(s.t, err)
	expect.NoError(s.t, s.process.Start())
	_, err = io.WriteString(s.input, "cd; set -o pipefail\n")
	expect.NoError(s.t, err)
}

func (s *shell) stop() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait() // It reports the kill.
}

// job is a command that has been typed.
type job struct {
	shell *shell
	path  string
}

// enter types a command, and does not wait for it. With ownTerminal, the shell does not wait for it either.
func (s *shell) enter(text string, ownTerminal bool) job {
	s.typed++
	j := job{s, filepath.Join(s.dir, strconv.Itoa(s.typed))}
	inside := fmt.Sprintf("%s/%d", insideDir, s.typed)
	line := fmt.Sprintf("{\n%s\necho $? $(jobs -p) >%[2]s.end\n} </dev/null >>%[2]s.out 2>&1", text, inside)
	if ownTerminal {
		line += " &\ndisown"
	}
	_, err := io.WriteString(s.input, line+"\n")
	expect.NoError(s.t, err)
	return j
}

func (j job) output() string {
	out, _ := os.ReadFile(j.path + ".out") // It is absent until the command begins.
	return string(out)
}

// end returns the command's exit code, and the shell's background jobs at that time.
func (j job) end() (code string, jobs []string, ended bool) {
	out, _ := os.ReadFile(j.path + ".end")
	if !strings.HasSuffix(string(out), "\n") {
		return "", nil, false
	}
	fields := strings.Fields(string(out))
	return fields[0], fields[1:], true
}

// newJobs counts the background jobs that a command has added.
func (j job) newJobs() (n int) {
	_, jobs, _ := j.end()
	for _, pid := range jobs {
		if !j.shell.jobs[pid] {
			j.shell.jobs[pid] = true
			n++
		}
	}
	return n
}
