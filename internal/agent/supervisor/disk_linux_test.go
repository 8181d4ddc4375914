package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/billet-sched/billet/tests/need"
)

// untilMeasured is a line of script that waits for fixture.awaitMeasured.
const untilMeasured = "mkdir probe; " + untilReleased

// awaitMeasured lets a task go on once the guard has seen the files that it has open. The guard looks
// at those and then lists the task's directories, so it is the second listing that shows this.
func (f *fixture) awaitMeasured(key string) {
	probe := filepath.Join(f.dir.Work(key), "probe")
	for range 2 {
		eventually(f.t, "there is a probe", func() bool { return os.Chtimes(probe, time.Unix(1, 0), time.Time{}) == nil })
		eventually(f.t, "the guard lists the probe", func() bool {
			var stat syscall.Stat_t
			return syscall.Stat(probe, &stat) == nil && stat.Atim.Sec > 1
		})
	}
	f.release(key)
}

func TestTaskThatFillsTheDiskOutsideItsDirectoryFails(t *testing.T) {
	t.Parallel()
	const fill = "while head -c 2000000 /dev/zero; do sleep 0.05; done"
	for name, c := range map[string]struct {
		script string
		stays  bool
	}{
		"unlinked":           {"exec 3>big; rm big; " + untilMeasured + fill + " >&3; sleep 600", false},
		"appended in bursts": {"{ echo; " + untilMeasured + `} >>"$TMPDIR/big"; while head -c 2000000 /dev/zero >>"$TMPDIR/big"; do sleep 0.05; done; sleep 600`, true},
		"closed":             {"{ " + untilMeasured + fill + `; } >"$TMPDIR/big"`, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := need.SmallDisk(t, 64<<20)
			f := open(t, filepath.Join(disk, "agent"))
			spec := script("a", "echo kept > result; "+c.script)
			spec.Env = append([]string{"TMPDIR=" + disk}, testEnv...)
			f.start(spec)
			f.awaitMeasured("a")
			if s := f.ended("a"); *s.ExitCode == 0 || !strings.Contains(s.Reason, "filled the host's disk") || !strings.Contains(s.Reason, "/big") {
				t.Errorf("it ended with code %d and the reason %q", *s.ExitCode, s.Reason)
			}
			f.wantFile("a", "result", "kept\n")
			if exists(filepath.Join(disk, "big")) != c.stays {
				t.Error("a file outside its directory was removed")
			}
		})
	}
}

func TestOnlyTheTaskThatWritesIsBlamedForASharedLog(t *testing.T) {
	t.Parallel()
	disk := need.SmallDisk(t, 64<<20)
	f := open(t, filepath.Join(disk, "agent"))
	appendToLog := fmt.Sprintf("exec >> %s/log; echo $$ | tee ready; ", disk)
	quiet := []string{"a", "b", "c", "d"}
	for _, key := range quiet {
		f.start(script(key, appendToLog+untilReleased))
		pidIn(t, f.dir.Work(key), "ready")
	}
	f.start(script("filler", appendToLog+untilMeasured+"while head -c 2000000 /dev/zero; do sleep 0.05; done; sleep 600"))
	f.awaitMeasured("filler")
	f.wantEnd("filler", Exited, 128+int(syscall.SIGKILL), "filled the host's disk")
	must(t, os.Truncate(filepath.Join(disk, "log"), 0))
	for _, key := range quiet {
		f.release(key)
		f.wantEnd(key, Exited, 0, "")
	}
}

func TestManyNoisyTasksDoNotFillAShortDisk(t *testing.T) {
	t.Parallel()
	disk := need.SmallDisk(t, 256<<20)
	must(t, os.WriteFile(filepath.Join(disk, "foreign"), make([]byte, 212<<20), 0o600))
	f := open(t, filepath.Join(disk, "agent"))
	// With its whole share for each, they would take 60 MiB of the 44 that are free.
	const tasks = 12
	for i := range tasks {
		f.start(script(fmt.Sprint(i), "head -c 8000000 /dev/zero"))
	}
	for i := range tasks {
		if s := f.wantEnd(fmt.Sprint(i), Exited, 0, ""); s.OutputError != "the host was short of disk space" {
			t.Errorf("task %d lost output because %q", i, s.OutputError)
		}
	}
	if short := f.dir.Shortage(); short != "" {
		t.Errorf("the host is short of %s", short)
	}
}
