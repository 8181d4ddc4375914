package languages

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

// language returns the command line of one of its examples, "submit" or "follow".
type language func(t *testing.T, example string) []string

var languages = map[string]language{
	"nats": func(t *testing.T, example string) []string {
		for _, tool := range []string{"bash", "jq", "nats"} {
			need.Tool(t, tool)
		}
		return []string{source(t, "nats", example+".sh")}
	},
	"node": func(t *testing.T, example string) []string {
		node := need.Tool(t, "node")
		if _, err := os.Stat("../../examples/node/node_modules"); err != nil {
			need.Lacks(t, "the packages from: npm ci --prefix examples/node")
		}
		source(t, "node", "pool.js")
		return []string{node, source(t, "node", example+".js")}
	},
}

// source looks at the file, so that go test does not reuse a result after it has changed.
func source(t *testing.T, dir, file string) string {
	path := filepath.Join("../../examples", dir, file)
	_, err := os.Stat(path)
	expect.NoError(t, err)
	return path
}

// example is one that is running.
type example struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Scanner
	stderr bytes.Buffer
	// lines are those read so far.
	lines []string
}

func (l language) start(t *testing.T, env []string, name string, args ...string) *example {
	t.Helper()
	words := slices.Concat(l(t, name), args)
	ctx, cancel := context.WithTimeout(t.Context(), expect.Timeout)
	x := &example{t: t, cmd: exec.CommandContext(ctx, words[0], words[1:]...)}
	// An empty home has no context of the nats tool.
	x.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, env...)
	x.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	x.cmd.Stderr = &x.stderr
	x.cmd.Cancel = func() error { return syscall.Kill(-x.cmd.Process.Pid, syscall.SIGKILL) }
	stdout, err := x.cmd.StdoutPipe()
	expect.NoError(t, err)
	x.stdout = bufio.NewScanner(stdout)
	expect.NoError(t, x.cmd.Start())
	t.Cleanup(func() {
		cancel()
		_ = x.cmd.Wait() // It has been killed, or waited for already.
	})
	return x
}

// shows reads until some line so far matches, and returns the match and its groups.
func (x *example) shows(pattern string) []string {
	x.t.Helper()
	want := regexp.MustCompile(pattern)
	for i := 0; i < len(x.lines) || x.scan(); i++ {
		if match := want.FindStringSubmatch(x.lines[i]); match != nil {
			return match
		}
	}
	err := x.cmd.Wait()
	x.t.Fatalf("no line matches %s in %q; it ended with %v: %s", pattern, x.lines, err, &x.stderr)
	return nil
}

func (x *example) scan() bool {
	if !x.stdout.Scan() {
		return false
	}
	x.lines = append(x.lines, x.stdout.Text())
	return true
}

// ends waits for the exit, which also shows that nothing it started has kept its output open.
func (x *example) ends(code int, stderr string) {
	x.t.Helper()
	for x.scan() {
	}
	_ = x.cmd.Wait() // The result is in ProcessState.
	if x.cmd.ProcessState.ExitCode() != code || !regexp.MustCompile(stderr).Match(x.stderr.Bytes()) {
		x.t.Errorf("it ended with %s and %q after %q, want %d and %s", x.cmd.ProcessState, &x.stderr, x.lines, code, stderr)
	}
}
