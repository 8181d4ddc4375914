package agent_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/tests/pids"
)

var (
	// serve and hook write what they were told to the file "story".
	serve = `self=` + pids.Self + `; echo "start $BILLET_ROLE $BILLET_EPOCH" >> story; echo $self > pid; touch up$self; exec sleep 600`
	hook  = `echo "hook $BILLET_ROLE $BILLET_EPOCH" >> story`
	// isUp succeeds once serve has written its files.
	isUp = "test -e up" + pids.Of("$BILLET_PID")
)

func sh(text string) []string { return []string{"sh", "-c", text} }

// follower is a replica of a service that is named as its key.
func follower(key string) protocol.Replica {
	return protocol.Replica{
		Key: key, Service: key, Partitions: 1, Role: "follower", Epoch: 1, Version: 1,
		Command: sh(serve), Ready: sh(isUp), OnRoleChange: sh(hook),
	}
}

func leading(spec protocol.Replica, epoch uint64) protocol.Replica {
	spec.Role, spec.Fallback, spec.Epoch = "leader", "follower", epoch
	return spec
}

func following(spec protocol.Replica, epoch uint64) protocol.Replica {
	spec.Role, spec.Fallback, spec.Epoch = "follower", "", epoch
	return spec
}

func (r *rig) place(replicas ...protocol.Replica) { r.order(protocol.Order{Replicas: replicas}) }

// wantReplica waits for a report, and goes past it and those before it.
func (r *rig) wantReplica(key string, state api.ReplicaState, epoch uint64) (report protocol.ReplicaReport) {
	r.t.Helper()
	r.await(fmt.Sprintf("%s to be %s in epoch %d", key, state, epoch), func() bool {
		i := slices.IndexFunc(r.replicas[key], func(got protocol.ReplicaReport) bool { return got.State == state && got.Epoch == epoch })
		if i >= 0 {
			report, r.replicas[key] = r.replicas[key][i], r.replicas[key][i+1:]
		}
		return i >= 0
	})
	return report
}

func (r *rig) file(service, name string) string {
	return filepath.Join(r.cfg.DataDir, "services", service, "0", name)
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// processAt waits for a script to name a process in a file.
func (r *rig) processAt(path string) (process pids.Process) {
	r.t.Helper()
	r.eventually(path+" is written", func() bool {
		var err error
		process, err = pids.Read(path)
		return err == nil
	})
	return process
}

func (r *rig) pidIn(service, name string) pids.Process {
	r.t.Helper()
	return r.processAt(r.file(service, name))
}

func (r *rig) wantStory(service string, want ...string) {
	r.t.Helper()
	data, _ := os.ReadFile(r.file(service, "story"))
	if diff := cmp.Diff(want, strings.Split(strings.TrimSpace(string(data)), "\n")); diff != "" {
		r.t.Errorf("story of %s: %s", service, diff)
	}
}

func TestReplicaLife(t *testing.T) {
	t.Parallel()
	r := joined(t, func(c *agent.Config) { c.KillGrace = 50 * time.Millisecond })
	a := follower("a")
	r.place(a)
	r.wantReplica("a", api.ReplicaReady, 1)
	first := r.pidIn("a", "pid")
	r.place(leading(a, 2))
	r.wantReplica("a", api.ReplicaReady, 2)

	a.Version, a.Command = 2, sh(`trap "" TERM; `+serve)
	r.place(leading(a, 2))
	if report := r.wantReplica("a", api.ReplicaReady, 2); report.Version != 2 || report.Restarts != 0 || first.Alive() {
		t.Errorf("after a new version: %+v, and the old process lives: %v", report, first.Alive())
	}
	r.order(protocol.Order{Drop: []string{"a", "unknown"}})
	r.wantReplica("unknown", protocol.ReplicaGone, 0)
	r.wantReplica("a", protocol.ReplicaGone, 0)
	if r.pidIn("a", "pid").Alive() {
		t.Error("it is gone, and its process lives")
	}
	r.wantStory("a", "start follower 1", "hook leader 2", "start leader 2")
}

func TestRoleChangeByRestart(t *testing.T) {
	t.Parallel()
	r := joined(t)
	plain, broken, slow := follower("plain"), follower("broken"), follower("slow")
	plain.OnRoleChange, broken.OnRoleChange = nil, sh("exit 3")
	slow.Ready = sh(isUp + " -a $BILLET_ROLE = leader")
	r.place(plain, broken, slow)
	r.wantReplica("plain", api.ReplicaReady, 1)
	r.wantReplica("broken", api.ReplicaReady, 1)
	r.pidIn("slow", "pid")
	for _, spec := range []protocol.Replica{plain, broken, slow} {
		r.place(leading(spec, 2))
		if report := r.wantReplica(spec.Key, api.ReplicaReady, 2); report.Restarts != 0 {
			t.Errorf("%+v counts a restart that was on purpose", report)
		}
		r.wantStory(spec.Key, "start follower 1", "start leader 2")
		r.order(protocol.Order{Drop: []string{spec.Key}})
	}
}

func TestCrashLoopKeepsItsOutput(t *testing.T) {
	t.Parallel()
	r := joined(t)
	a := follower("a")
	a.Command, a.Ready = sh(`echo >> runs; [ $(wc -l < runs) -gt 3 ] || { echo "no config" >&2; exit 7; }; exec sleep 600`), sh("[ $(wc -l < runs) -gt 3 ]")
	r.place(a)
	if report := r.wantReplica("a", api.ReplicaFailing, 1); report.Reason != "exited with code 7" {
		t.Errorf("reason = %q", report.Reason)
	}
	if report := r.wantReplica("a", api.ReplicaReady, 1); report.Restarts != 3 {
		t.Errorf("restarts = %d", report.Restarts)
	}
	if out := r.ask(protocol.OutputRequest{Key: "a", Ended: true}); out.Done {
		t.Error("the output of a running replica has ended")
	}
	r.order(protocol.Order{Drop: []string{"a"}})
	if _, stderr := r.follow("a"); stderr != strings.Repeat("no config\n", 3) {
		t.Errorf("stderr = %q", stderr)
	}
	for pattern, want := range map[string]int{"replicas/a/*": 1, "tasks/*": 0} {
		if files, _ := filepath.Glob(filepath.Join(r.cfg.DataDir, pattern)); len(files) != want {
			t.Errorf("files left: %v", files)
		}
	}
}

func TestReplicaEnvironmentAndSpans(t *testing.T) {
	t.Setenv("NATS_URL", "nats://user:secret@127.0.0.1:1")
	t.Setenv("CUDA_VISIBLE_DEVICES", "4,6")
	spans := tracetest.NewSpanRecorder()
	r := joined(t, func(c *agent.Config) {
		c.Host.Capacity[api.GPU] = 2 * api.Device
		c.Tracer = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
	})
	a := follower("a")
	a.Partitions, a.Resources, a.GPUs, a.Traceparent = 8, api.Resources{api.GPU: api.Device}, []int{1}, traceparent
	a.Env, a.OnRoleChange = map[string]string{"TOKEN": "hunter2", "BILLET_ROLE": "king"}, []string{"/usr/bin/env"}
	r.place(a)
	r.wantReplica("a", api.ReplicaReady, 1)
	r.place(leading(a, 2))
	r.wantReplica("a", api.ReplicaReady, 2)

	var names []string
	var last sdktrace.ReadOnlySpan
	for _, last = range spans.Ended() {
		names = append(names, last.Name())
		if !strings.Contains(traceparent, last.Parent().SpanID().String()) {
			t.Errorf("span %q has parent %s", last.Name(), last.Parent().SpanID())
		}
	}
	if !slices.Equal(names, []string{"start replica", "change role"}) {
		t.Fatalf("spans: %q", names)
	}
	want := []string{
		"BILLET_CPU=0", "BILLET_EPOCH=2", "BILLET_GPU=1", "BILLET_GPU_IDS=6", "BILLET_HOST=" + hostID, "BILLET_MEMORY=0", "BILLET_PARTITION=0", "BILLET_PARTITIONS=8",
		fmt.Sprint("BILLET_PID=", r.pidIn("a", "pid").PID), "BILLET_POOL=default", "BILLET_REPLICA=a", "BILLET_ROLE=leader", "BILLET_SERVICE=a",
		"CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES=6", "HOME=" + r.file("a", ""), "LANG=C.UTF-8",
		"PATH=" + os.Getenv("PATH"), "TOKEN=hunter2",
		fmt.Sprintf("TRACEPARENT=00-%s-%s-01", last.SpanContext().TraceID(), last.SpanContext().SpanID()), "",
	}
	if diff := cmp.Diff(want, withoutLogin(t, string(r.ask(protocol.OutputRequest{Key: "a"}).Stdout.Data))); diff != "" {
		t.Error(diff)
	}
	if journal, err := os.ReadFile(filepath.Join(r.cfg.DataDir, "journal")); err != nil || strings.Contains(string(journal), "hunter2") {
		t.Errorf("the journal has the environment, or cannot be read: %v", err)
	}
	r.order(protocol.Order{Drop: []string{"a"}})
}

func TestRestartAdoptsReplicasAndStopsOrphans(t *testing.T) {
	t.Parallel()
	r := joined(t, func(c *agent.Config) { c.StopTasks = false })
	a, orphan := follower("a"), follower("orphan")
	r.place(a, orphan)
	r.wantReplica("a", api.ReplicaReady, 1)
	r.wantReplica("orphan", api.ReplicaReady, 1)
	r.stopAgent()
	r.await("the last heartbeat", func() bool { return r.beat.Leaving })

	r.cfg.StopTasks = true
	r.startAgent()
	r.resync(protocol.Order{Replicas: []protocol.Replica{leading(a, 2)}})
	r.wantReplica("a", api.ReplicaReady, 2)
	r.wantStory("a", "start follower 1", "hook leader 2")
	r.await("the orphan's end", func() bool { return r.beat.Running == 0 })
	if r.pidIn("orphan", "pid").Alive() {
		t.Error("the orphan lives")
	}
	r.place(following(a, 3))
	r.stopAgent()
	if r.pidIn("a", "pid").Alive() {
		t.Error("StopTasks left a replica running")
	}
}
