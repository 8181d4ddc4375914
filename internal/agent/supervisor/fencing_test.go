package supervisor

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/platform/uptime"
)

func (f *fixture) replica(key, text, term string) Spec {
	spec := script(key, text)
	spec.Dir, spec.Log, spec.Tag = f.dir.Partition("s", 0), "log", Tag{Term: term, Note: []byte(key)}
	return spec
}

func TestDeadlineKillsOnlyWhatIsStillBound(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.SetDeadline(Deadline{Term: "one", At: uptime.Now() + time.Hour})
	for _, key := range []string{"bound", "freed", "stopping"} {
		spec := f.replica(key, `trap "" TERM; echo $$ > `+key+"; exec sleep 600", "one")
		spec.KillGrace = time.Hour
		f.start(spec)
		pidIn(t, spec.Dir, key)
	}
	f.Stop("stopping")
	f.Retag("freed", Tag{Note: []byte("new note")})
	f.SetDeadline(Deadline{Term: "two", At: uptime.Now() + time.Hour})
	f.start(f.replica("late", "sleep 600", "one"))
	f.wantEnd("late", Stopped, -1, "before it started")

	// A later term can bring an earlier one's deadline forward, and never puts it off.
	f.SetDeadline(Deadline{Term: "two", At: uptime.Now() + 20*time.Millisecond})
	f.SetDeadline(Deadline{Term: "two", At: uptime.Now() + time.Hour})
	f.wantEnd("bound", Stopped, 137, "lease")
	f.wantEnd("stopping", Stopped, 137, "")
	if !alive(f.started("freed").PID) {
		t.Error("the deadline killed an attempt that had left its term")
	}
	f.Kill("freed")
	if s := f.wantEnd("freed", Stopped, 137, "stopped"); string(s.Note) != "new note" {
		t.Errorf("note = %q", s.Note)
	}
}

func TestSharedLogIsCappedAcrossAttemptsAndSupervisors(t *testing.T) {
	t.Parallel()
	const limit, runs = 800, 10
	dir, line := t.TempDir(), strings.Repeat("x", 29)+"\n"
	for supervisor := range 4 {
		f := open(t, dir)
		f.OpenLog("log", limit)
		for run := range runs {
			key := string(rune('a'+supervisor)) + string(rune('a'+run))
			f.start(f.replica(key, "printf '"+line+"'", ""))
			f.ended(key)
			f.Forget(key)
		}
		f.close()
	}
	f := open(t, dir)
	stdout, _, dropped := f.output("log")
	if len(stdout) > limit || !strings.HasSuffix(stdout, line) || int(dropped)+len(stdout) != 4*runs*len(line) {
		t.Errorf("%d bytes kept and %d dropped", len(stdout), dropped)
	}
	for path, most := range map[string]int{f.dir.SharedLog("log"): 8, f.dir.Records(): 0, f.path("tasks"): 0} {
		if entries, err := os.ReadDir(path); err != nil || len(entries) > most {
			t.Errorf("%s holds %d files: %v", path, len(entries), err)
		}
	}
}
