package supervisor

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/output"
)

func TestFollowingALiveAttempt(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(script("a", "echo one; "+untilReleased+"echo two >&2; rm released; "+untilReleased))
	first := f.read("a", output.Offsets{})
	if string(first.Stdout.Data) != "one\n" || first.Done {
		t.Fatalf("first read = %+v", first)
	}

	expired, cancel := context.WithCancel(t.Context())
	cancel()
	if out, err := f.Read(expired, "a", first.Next(), 100); err != nil || out.Next() != first.Next() || out.Done {
		t.Errorf("read with nothing new = %+v, %v", out, err)
	}

	f.release("a")
	second := f.read("a", first.Next())
	if string(second.Stderr.Data) != "two\n" || len(second.Stdout.Data) > 0 || second.Done {
		t.Fatalf("second read = %+v", second)
	}
	f.Stop("a")
	for out := second; !out.Done; {
		out = f.read("a", out.Next())
	}
}

// A request for output can reach a host before the order does. There are more readers
// than cores, so that some are in the middle of a read while the attempt starts.
func TestAReaderThatComesBeforeTheStartGetsAllTheOutput(t *testing.T) {
	f := open(t, t.TempDir())
	for i := range 3 {
		key := "a" + strconv.Itoa(i)
		var asked, finished sync.WaitGroup
		for range 32 {
			asked.Add(1)
			finished.Go(func() {
				page, err := f.Read(t.Context(), key, output.Offsets{}, 100)
				asked.Done()
				for errors.Is(err, output.ErrUnknownAttempt) {
					page, err = f.Read(t.Context(), key, output.Offsets{}, 100)
				}
				if err != nil || string(page.Stdout.Data) != "result\n" || page.Cut != "" {
					t.Errorf("read = %+v, %v", page, err)
				}
			})
		}
		asked.Wait()
		f.start(script(key, "echo result"))
		finished.Wait()
	}
}

func TestSilentAttemptHasNoOutputFiles(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(script("a", "true"))
	if !f.ended("a").Silent {
		t.Error("a task that printed nothing is not known to be silent")
	}
	f.start(script("b", "echo >&2"))
	if f.ended("b").Silent {
		t.Error("a task that printed passes for silent")
	}
	if files, _ := filepath.Glob(filepath.Join(f.dir.Attempt("a"), "std*")); len(files) > 0 {
		t.Errorf("found %v", files)
	}
	if out := f.read("a", output.Offsets{}); !out.Done {
		t.Errorf("read = %+v", out)
	}
	if _, err := f.Read(t.Context(), "never", output.Offsets{}, 100); !errors.Is(err, output.ErrUnknownAttempt) {
		t.Errorf("reading an unknown key: %v", err)
	}
}

func TestFloodKeepsItsBeginningItsEndAndTheOtherStream(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	const flood, limit = 3_000_000, 100_000
	spec := script("a", "echo start; echo why >&2; head -c 3000000 /dev/zero; echo end")
	spec.OutputLimit = limit
	f.start(spec)
	f.ended("a")
	stdout, stderr, dropped := f.output("a")
	if !strings.HasPrefix(stdout, "start\n") || !strings.HasSuffix(stdout, "end\n") || stderr != "why\n" {
		t.Errorf("the first line, the last or stderr %q was dropped", stderr)
	}
	if kept := len(stdout); kept > limit || kept < limit*3/4 || int64(kept)+dropped != flood+10 {
		t.Errorf("kept %d and dropped %d of %d bytes", kept, dropped, flood+10)
	}
}

func TestLostAttemptsOutputIsNotPassedOffAsWhole(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(script("a", "echo so far; exec sleep 600"))
	f.started("a")
	first := f.read("a", output.Offsets{})
	must(t, syscall.Kill(f.SupervisorPID(), syscall.SIGKILL))
	f.ended("a")
	if out := f.read("a", first.Next()); !out.Done || !strings.Contains(out.Cut, "supervisor") {
		t.Errorf("read = %+v", out)
	}
}
