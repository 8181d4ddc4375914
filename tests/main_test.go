// Package tests runs the built programs together, as real processes around a real
// NATS server. A test begins with startCluster.
package tests

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

// patience bounds every wait. It is there to end a test that hangs, so it is far
// longer than anything takes.
const patience = time.Minute

// binDir holds the built programs.
var binDir string

func TestMain(m *testing.M) {
	// Most of these tests wait for timeouts. It is a default, since -parallel is parsed later.
	err := flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0)))
	if err != nil {
		panic(err)
	}
	if binDir, err = os.MkdirTemp("", "billet-bin"); err == nil {
		if err = build(); err == nil {
			m.Run()
		}
		err = errors.Join(err, os.RemoveAll(binDir))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func build() error {
	programs := []string{"../cmd/..."}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		programs = slices.Insert(programs, 0, "-race")
	}
	for _, args := range [][]string{programs, {"github.com/nats-io/nats-server/v2", "../examples/shardkv"}} {
		// Without debug tables, linking is much faster and stack traces are the same.
		args = append([]string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", binDir}, args...)
		if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("go %v: %w\n%s", args, err, out)
		}
	}
	return nil
}

// noteSources keeps go test from reusing a result after the programs have changed.
// It knows nothing of what TestMain builds, but it does track what a test opens.
var noteSources = sync.OnceValue(func() (err error) {
	for _, root := range []string{"../cmd", "../internal", "../pkg", "../examples", "../go.mod"} {
		err = errors.Join(err, filepath.WalkDir(root, func(_ string, _ fs.DirEntry, err error) error { return err }))
	}
	return err
})

// eventually waits until check returns nil, and fails the test with its last error
// if it never does.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	if err := poll(check); err != nil {
		t.Fatalf("still, after %s: %v", patience, err)
	}
}

func poll(check func() error) error { return pollFor(patience, check) }

func pollFor(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// unless returns nil if ok, and otherwise an error that says what is amiss.
func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
