package harness

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

// Checkout is the repository's root, as seen from a suite's directory.
const Checkout = "../.."

// Released goes before a program's name to choose the last release of it. See BuildReleased.
const Released = "released/"

// releasedCommit is the last release, from which a pool must be able to upgrade.
const releasedCommit = "f1571c2db7590e56db45e5e786f2d503f522a5e6"

// Main runs a suite's tests, and then removes the programs that they have built.
func Main(m *testing.M) {
	defer os.RemoveAll(BinDir())
	// The tests mostly wait, so more run at once than there are cores. -parallel overrides this.
	testsPerCore := 4
	if RaceDetector() {
		testsPerCore = 2
	}
	if err := flag.Set("test.parallel", strconv.Itoa(testsPerCore*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	m.Run()
}

// BinDir returns the directory of the built programs. Every user may run them. It is removed
// however the test binary ends, so a task that cannot see that process can watch the directory.
func BinDir() string { return binDir() }

var binDir = sync.OnceValue(func() string {
	dir, err := os.MkdirTemp("", "billet-bin")
	if err == nil {
		err = errors.Join(os.Chmod(dir, 0o755), removeAtExit(dir))
	}
	if err != nil {
		panic(err)
	}
	return dir
})

// removeAtExit starts a process that reads from a pipe, which this process never closes.
func removeAtExit(dir string) error {
	cmd := exec.Command("sh", "-c", `read line; rm -rf "$0"`, dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // This keeps the pipe from the garbage collector.
	return nil
}

// RaceDetector reports whether the tests, and so Billet's programs, are built with -race.
func RaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// buildPrograms builds Billet, the shardkv example and nats-server, once for all tests.
var buildPrograms = sync.OnceValue(func() error {
	return errors.Join(
		need.Sources(),
		goBuild(Checkout, BinDir(), RaceDetector(), "./cmd/...", "./examples/shardkv"),
		goBuild(Checkout, BinDir(), false, "github.com/nats-io/nats-server/v2"),
	)
})

// BuildReleased builds the last release from the repository's history, once for all tests.
func BuildReleased(t testing.TB) {
	t.Helper()
	need.Tool(t, "git")
	need.Tool(t, "tar")
	if run(exec.Command("git", "cat-file", "-e", releasedCommit+"^{commit}")) != nil {
		need.Lacks(t, "a clone whose history has commit "+releasedCommit)
	}
	expect.NoError(t, buildReleased())
}

var buildReleased = sync.OnceValue(func() error {
	source, err := os.MkdirTemp("", "billet-released")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)
	archive := filepath.Join(source, "source.tar")
	if err := run(exec.Command("git", "-C", Checkout, "archive", "--output", archive, releasedCommit)); err != nil {
		return err
	}
	if err := run(exec.Command("tar", "-C", source, "-xf", archive)); err != nil {
		return err
	}
	return goBuild(source, filepath.Join(BinDir(), Released), false, "./cmd/...")
})

// goBuild leaves out debug tables, which makes linking much faster and keeps stack traces.
func goBuild(moduleDir, outputDir string, race bool, packages ...string) error {
	args := []string{"build", "-race=" + strconv.FormatBool(race), "-buildvcs=false", "-ldflags=-s -w", "-o", outputDir + "/"}
	cmd := exec.Command("go", append(args, packages...)...)
	cmd.Dir = moduleDir
	if RaceDetector() && !race {
		// Only the detector needs cgo. CI has these programs' dependencies compiled without it.
		cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	}
	return run(cmd)
}

func run(cmd *exec.Cmd) error {
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
