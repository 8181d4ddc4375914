package agent_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

const hog = "exec dd if=/dev/zero of=/dev/null bs=64M count=1"

func withMemory(c *agent.Config) { c.Host.Capacity[api.Memory] = 1 << 30 }

func TestMemoryRequestsAreEnforced(t *testing.T) {
	needCgroups(t)
	t.Parallel()
	task, spec := script("task", hog), follower("replica")
	task.Resources[api.Memory] = 16 << 20
	spec.Command, spec.Resources = sh(hog), api.Resources{api.Memory: 16 << 20}

	r := joined(t, withMemory)
	r.order(protocol.Order{Start: []protocol.Attempt{task}, Replicas: []protocol.Replica{spec}})
	for _, reason := range []string{r.wantEnd("task", protocol.Exited, 137).Reason, r.wantReplica("replica", api.ReplicaFailing, 1).Reason} {
		if !strings.Contains(reason, "out of memory") {
			t.Errorf("reason = %q", reason)
		}
	}

	r = joined(t, withMemory, func(c *agent.Config) { c.NoCgroups = true })
	r.start(task)
	r.wantEnd("task", protocol.Exited, 0)
}

func TestReplicaThatTheHostCannotStartIsDeclined(t *testing.T) {
	t.Parallel()
	r := joined(t)
	// A file is where its directory must go.
	r.must(os.MkdirAll(filepath.Join(r.cfg.DataDir, "services"), 0o700))
	r.must(os.WriteFile(filepath.Join(r.cfg.DataDir, "services", "s"), nil, 0o600))
	r.place(follower("s"))
	if reason := r.wantReplica("s", protocol.ReplicaDeclined, 0).Reason; !strings.Contains(reason, "the host could not start it") {
		t.Errorf("reason = %q", reason)
	}
}

func TestOnlyConfirmedAttemptsAreCleanedUp(t *testing.T) {
	t.Parallel()
	r := joined(t, func(c *agent.Config) {
		c.Retention = &workdir.Retention{Age: time.Nanosecond, PartitionAge: time.Nanosecond}
	})
	gone := func(path string) func() bool {
		return func() bool { _, err := os.Stat(path); return err != nil }
	}
	r.start(script("unconfirmed", "echo kept"), script("confirmed", "echo lost"))
	r.wantEnd("unconfirmed", protocol.Exited, 0)
	r.wantEnd("confirmed", protocol.Exited, 0)
	r.stopAgent()
	r.await("the last heartbeat", func() bool { return r.beat.Leaving })
	r.startAgent()
	r.resync(protocol.Order{Keep: []string{"unconfirmed", "confirmed"}, Replicas: []protocol.Replica{follower("s")}})
	r.wantReplica("s", api.ReplicaReady, 1)

	r.order(protocol.Order{Forget: []string{"confirmed"}})
	r.eventually("the directory is removed", gone(r.workDir("confirmed")))
	if out := r.ask(protocol.OutputRequest{Key: "confirmed", Ended: true, Ran: true}); !strings.Contains(out.Error, "output is gone") {
		t.Errorf("its output is %+v", out)
	}
	if got, _ := r.follow("unconfirmed"); got != "kept\n" {
		t.Errorf("the unconfirmed attempt printed %q", got)
	}
	r.wantStory("s", "start follower 1")

	r.order(protocol.Order{Full: true})
	r.eventually("the replica's log is removed", gone(filepath.Join(r.cfg.DataDir, "replicas", "s")))
	r.eventually("the partition's directory is removed", gone(r.file("s", "")))
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	const text = "../$(touch x) `y` 'é\"\n* %s"
	r := joined(t)
	plain, forged, climber := script("plain", `printf %s "$BILLET_TASK|$BILLET_CONTEXT|$V|$0"; ls`), script("forged", "true"), follower("climber")
	plain.Task, plain.Context, plain.Env, plain.Command = text, text, map[string]string{"V": text}, append(plain.Command, text)
	forged.Env = map[string]string{"CUDA_VISIBLE_DEVICES=0,": "1"}
	climber.Service = "../climber"
	r.order(protocol.Order{Start: []protocol.Attempt{plain, forged, script("../key", "true")}, Replicas: []protocol.Replica{climber}})

	if got, _ := r.follow("plain"); got != strings.Repeat(text+"|", 3)+text {
		t.Errorf("printed %q", got)
	}
	for reason, want := range map[string]string{
		r.wantEnd("forged", protocol.Exited, -1).Reason:              "no proper name",
		r.wantEnd("../key", protocol.Exited, -1).Reason:              "cannot name a directory",
		r.wantReplica("climber", protocol.ReplicaDeclined, 0).Reason: "not valid",
	} {
		if !strings.Contains(reason, want) {
			t.Errorf("reason = %q, want %q", reason, want)
		}
	}
}

func TestNewerDataDirectoryIsRefusedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.cfg.Conn = r.worker
	r.must(os.WriteFile(filepath.Join(r.cfg.DataDir, "format"), []byte("billet data directory, format 99\n"), 0o600))
	err := agent.Run(t.Context(), r.cfg)
	if entries, _ := os.ReadDir(r.cfg.DataDir); err == nil || !strings.Contains(err.Error(), "format 99") || len(entries) != 1 {
		t.Errorf("Run: %v, and left %v", err, entries)
	}
}
