package supervisor

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/billet-sched/billet/internal/agent/output"
)

func TestDaemonThatHoldsThePipesIsPartOfTheOutput(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	start := func(spec func(key, text string) Spec, key, text string) {
		f.start(spec(key, fmt.Sprintf("%q helper daemon '%s' & until [ -e detached ]; do sleep 0.01; done", self(t), "echo $$ > detached; "+text)))
	}
	start(patient, "finishing", "sleep 1.5; echo late")
	start(patient, "chatty", "until [ -e released ]; do echo more; sleep 0.05; done")
	start(brief, "silent", untilReleased+"echo late; echo $$ > survived")
	start(patient, "redirected", "exec > /dev/null 2>&1; "+untilReleased)
	for _, key := range []string{"chatty", "silent", "redirected"} {
		daemon := pidIn(t, f.dir.Work(key), "detached")
		defer func() { _ = syscall.Kill(daemon, syscall.SIGKILL) }()
	}
	cut := func(key string) string { return f.read(key, output.Offsets{}).Cut }

	for _, key := range []string{"finishing", "redirected"} {
		if s := f.wantEnd(key, Exited, 0, ""); s.Reason != "" || cut(key) != "" {
			t.Errorf("%s has the reason %q, and is cut by %q", key, s.Reason, cut(key))
		}
	}
	if stdout, _, _ := f.output("finishing"); stdout != "late\n" {
		t.Errorf("the output is %q", stdout)
	}

	const note = "a daemon that the command started still holds its stdout or stderr, and what it prints from now on is not kept"
	f.wantEnd("chatty", Exited, 0, note)
	if cut("chatty") == "" {
		t.Error("the output of a daemon that was still printing passes for whole")
	}

	if f.wantEnd("silent", Exited, 0, note).Silent {
		t.Error("a task whose daemon may yet print passes for silent")
	}
	if cut("silent") != "" {
		t.Error("output is missing though none was printed")
	}
	f.release("silent")
	pidIn(t, f.dir.Work("silent"), "survived")
	eventually(t, "the late output is reported missing", func() bool { return cut("silent") != "" })
}
