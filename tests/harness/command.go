package harness

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Command returns one of the built programs, or else the program at an absolute path.
func Command(ctx context.Context, program string, args, env []string) *exec.Cmd {
	if !filepath.IsAbs(program) {
		program = filepath.Join(BinDir(), program)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = env
	cmd.SysProcAttr = childAttributes()
	return cmd
}

// Billet runs a billet command against the cluster, to its end.
func (c *Cluster) Billet(subcommand string, args ...string) Result {
	c.T.Helper()
	return c.Run("billet", c.billetArgs(subcommand, args)...)
}

// BilletCommand returns a billet command against the cluster, for the test to start.
func (c *Cluster) BilletCommand(subcommand string, args ...string) *exec.Cmd {
	return Command(c.T.Context(), "billet", c.billetArgs(subcommand, args), c.Environment())
}

func (c *Cluster) billetArgs(subcommand string, args []string) []string {
	return append([]string{subcommand, "--server", c.URL, "--client", ClientName}, args...)
}

// Run runs a program to its end, with no flags but those given.
func (c *Cluster) Run(program string, args ...string) Result {
	c.T.Helper()
	var stdout, stderr strings.Builder
	cmd := Command(c.Context(), program, args, c.Environment())
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		expect.NoError(c.T, err)
	}
	CheckNoCrash(c.T, program, stderr.String())
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// MustRun is Run for a program that must succeed.
func (c *Cluster) MustRun(program string, args ...string) Result {
	c.T.Helper()
	r := c.Run(program, args...)
	if r.Code != 0 {
		c.T.Fatalf("%s %q gave %+v", program, args, r)
	}
	return r
}

// CheckRefuses checks that a program ends by itself, with an error that has the given words.
func (c *Cluster) CheckRefuses(words, program string, args ...string) {
	c.T.Helper()
	r := c.Run(program, args...)
	if r.Code <= 0 || !strings.Contains(r.Stderr, words) {
		c.T.Errorf("%s %q gave %+v, and should have said %q", program, args, r, words)
	}
}

// CheckNoCrash fails the test if a program's output shows a data race or a panic.
func CheckNoCrash(t testing.TB, name, output string) {
	t.Helper()
	for _, lineStart := range []string{"WARNING: DATA RACE", "panic: ", "fatal error: "} {
		if at := strings.Index("\n"+output, "\n"+lineStart); at >= 0 {
			t.Errorf("%s reported:\n%.8000s", name, output[at:])
		}
	}
}
