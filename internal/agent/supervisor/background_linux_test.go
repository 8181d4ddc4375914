package supervisor

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/billet-sched/billet/tests/need"
)

func TestSilentBackgroundProcessesCutOffAtWorkFailTheTask(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(brief("reading", "seq 1000 | while read n; do sleep 0.1; done &"))
	f.start(brief("writing", "(while :; do head -c 100000 /dev/zero > slow; sleep 0.2; done) &"))
	f.wantEnd("writing", Exited, exitIncomplete, "still at work")
	f.wantEnd("reading", Exited, exitIncomplete, "still at work")
}

func TestFilterFinishesOnceAnIdleLeftoverLetsGoOfItsInput(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	f.start(brief("a", "{ seq 3; sleep 600 & } | sort -r > result &"))
	f.wantEnd("a", Exited, 0, "idle processes")
	f.wantFile("a", "result", "3\n2\n1\n")
}

func TestSilentActivityOfBackgroundProcessesExtendsTheWait(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	for key, text := range map[string]string{
		"file":   "(for i in 1 2 3 4; do sleep 1.2; echo $i >> result; done) &",
		"filter": "(for i in 4 3 2 1; do echo $i; sleep 1.2; done) | sort > result &",
	} {
		f.start(patient(key, text))
	}
	for _, key := range []string{"file", "filter"} {
		f.wantEnd(key, Exited, 0, "")
		f.wantFile(key, "result", "1\n2\n3\n4\n")
	}
}

func TestServersLeftBehindFailTheTaskOnlyByHeavyWork(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	self, err := os.Executable()
	must(t, err)
	serve := func(network, address, child string) string {
		return fmt.Sprintf("%q helper server %s %s %q & until [ -e listening ]; do sleep 0.01; done", self, network, address, child)
	}
	f.start(brief("tcp", serve("tcp", "127.0.0.1:0", "sleep 600")))
	f.start(brief("chatty", serve("unix", "socket", "while :; do echo tick; sleep 0.3; done")))
	f.start(patient("finishing", serve("unix", "socket", "for i in 1 2 3 4; do echo; sleep 1.2; done; echo whole > result")))
	f.start(brief("busy", serve("unix", "socket", "while :; do seq 50000; sleep 0.05; done")))
	f.wantEnd("tcp", Exited, 0, "left behind")
	f.wantEnd("chatty", Exited, 0, "stopped the servers")
	f.wantEnd("finishing", Exited, 0, "")
	f.wantFile("finishing", "result", "whole\n")
	f.wantEnd("busy", Exited, exitIncomplete, "still at work")
}

func TestDownloadThatPausesIsStillAtWork(t *testing.T) {
	t.Parallel()
	curl := need.Tool(t, "curl")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 32<<20))
	}))
	t.Cleanup(server.Close)
	f := open(t, t.TempDir())
	f.start(brief("a", fmt.Sprintf("%s -s --limit-rate 4k -o file %s &", curl, server.URL)))
	f.wantEnd("a", Exited, exitIncomplete, "still at work")
}

func TestBackgroundProcessesThatWaitOnATimerAreAtWork(t *testing.T) {
	t.Parallel()
	perl, bash := need.Tool(t, "perl"), need.Tool(t, "bash")
	f := open(t, t.TempDir())
	f.start(brief("sleep", perl+" -e 'sleep 600' &"))
	f.start(brief("select", perl+" -e 'select undef, undef, undef, 600' &"))
	f.start(brief("read", "mkfifo never; "+bash+" -c 'read -t 600 <> never' &"))
	f.start(brief("threads", fmt.Sprintf("%q helper sleep &", self(t))))
	f.start(brief("untimed", perl+" -e 'select undef, undef, undef, undef' &"))
	f.start(patient("server", fmt.Sprintf("%q helper server unix socket 'sleep 6; echo whole > result' & until [ -e listening ]; do sleep 0.01; done", self(t))))
	f.start(brief("filter", "sleep 600 | "+perl+" -e 'vec($in, 0, 1) = 1; select $in, undef, undef, 600' &"))
	f.start(brief("watchdog", "(sleep 600; kill $$) &"))
	f.wantEnd("filter", Exited, 0, "")
	f.wantEnd("watchdog", Exited, 0, "idle processes")
	f.wantEnd("sleep", Exited, exitIncomplete, "(perl) were still at work")
	f.wantEnd("select", Exited, exitIncomplete, "(perl) were still at work")
	f.wantEnd("read", Exited, exitIncomplete, "(bash) were still at work")
	f.wantEnd("threads", Exited, exitIncomplete, "still at work")
	f.wantEnd("untimed", Exited, 0, "idle processes")
	f.wantEnd("server", Exited, 0, "")
	f.wantFile("server", "result", "whole\n")
}

func TestKnownMonitorsNeverFailTheTask(t *testing.T) {
	t.Parallel()
	top, vmstat := need.Tool(t, "top"), need.Tool(t, "vmstat")
	f := open(t, t.TempDir())
	f.start(brief("heavy", top+" -b -d 0.02 &"))
	f.start(brief("filtered", top+" -b -d 0.02 | cat > log &"))
	f.start(brief("quick", vmstat+" 1 &"))
	f.start(brief("work", vmstat+" 1 & while :; do seq 50000; sleep 0.05; done &"))
	f.wantEnd("heavy", Exited, 0, "left behind: top")
	f.wantEnd("filtered", Exited, 0, "left behind")
	f.wantEnd("quick", Exited, 0, "left behind: vmstat")
	f.wantEnd("work", Exited, exitIncomplete, "still at work")
}

func TestWatchdogIsASidecarOfTheShortestCommand(t *testing.T) {
	t.Parallel()
	wantCodes(t, map[string]int{
		"(sleep 600; kill $$) &":                                                                 0,
		`(sleep 600; echo "late at $(date)"; kill $$; exit 1) &`:                                 0,
		`T=600; { sleep "${T}" && echo late >&2 && kill $$; sleep 5; kill -9 $$; } & sleep 0.01`: 0,
		`printf '(\n  sleep 600\n  kill $$\n) &\n' > job; sh job`:                                0,

		"(sleep 600; kill $$; cp a b) &":                    exitIncomplete,
		"(sleep 600; echo result) &":                        exitIncomplete,
		"(sleep 600; kill $$) & (sleep 600; cp a b) &":      exitIncomplete,
		"(sleep 600; kill $$) & (sleep 500; cp a b) &":      exitIncomplete,
		"(sleep 600; kill $$) & T=60; (sleep $T; cp a b) &": exitIncomplete,
	})
}

func TestEndlessLoopIsASidecarOfTheShortestCommand(t *testing.T) {
	t.Parallel()
	perl, bash := need.Tool(t, "perl"), need.Tool(t, "bash")
	const loop = "while true; do date; sleep 0.3; done"
	const finite = "for i in $(seq 100); do echo $i; sleep 0.5; done"
	wantCodes(t, map[string]int{
		loop + " &":             0,
		loop + " | cat > log &": 0,
		": > log; " + loop + " >> log & tail -f log &":                              0,
		"(sleep 0.01; true) & wait; (" + loop + " | cat) &":                         0,
		"echo 'cd /; report() { " + loop + "; }; report &' > job; " + bash + " job": 0,
		"echo '" + loop + "' > job; sh job &":                                       0,
		bash + " -c 'exec 2> >(cat > log); " + loop + " >&2 &'":                     0,
		perl + " -e 'while (1) { sleep 1 }' &":                                      0,

		loop + " & echo '" + finite + "' > job; sh job &":                    exitIncomplete,
		loop + " & " + finite + " | cat &":                                   exitIncomplete,
		"echo '" + loop + " & (" + finite + ")' > job; sh job &":             exitIncomplete,
		need.Tool(t, "timeout") + " --foreground 600 sh -c '" + loop + "' &": exitIncomplete,
	})
}

// wantCodes runs some scripts side by side, and checks the exit code of each.
func wantCodes(t *testing.T, tasks map[string]int) {
	t.Helper()
	f := open(t, t.TempDir())
	key := func(text string) string { return fmt.Sprintf("%x", sha256.Sum224([]byte(text))) }
	for text := range tasks {
		f.start(brief(key(text), text))
	}
	for text, code := range tasks {
		if s := f.ended(key(text)); *s.ExitCode != code {
			t.Errorf("%s ended with code %d: %s", text, *s.ExitCode, s.Reason)
		}
	}
}
