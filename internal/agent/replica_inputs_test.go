package agent_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func atVersion(spec protocol.Replica, version int, inputs ...api.Input) protocol.Replica {
	spec.Version = version
	spec.Inputs = inputs
	return spec
}

// awaitReplica waits for a report that a test accepts.
func (r *rig) awaitReplica(key, what string, accepts func(protocol.ReplicaReport) bool) {
	r.t.Helper()
	r.await(what, func() bool { return slices.ContainsFunc(r.replicas[key], accepts) })
}

func (r *rig) awaitVersion(key string, version, restarts int) {
	r.t.Helper()
	r.awaitReplica(key, "a version to be ready", func(got protocol.ReplicaReport) bool {
		return got.State == api.ReplicaReady && got.Version == version && got.Restarts == restarts
	})
}

// wantFiles compares a replica's files, beside those that serve writes, with lines of path and content.
func (r *rig) wantFiles(service string, want ...string) {
	r.t.Helper()
	list := exec.Command("sh", "-c", `find . -type f ! -name story ! -name pid ! -name 'up*' -exec grep -H '' {} + | LC_ALL=C sort`)
	list.Dir = r.file(service, "")
	out, err := list.Output()
	r.must(err)
	if diff := cmp.Diff(want, strings.Fields(string(out))); diff != "" {
		r.t.Errorf("the files of %s (-want +got):\n%s", service, diff)
	}
}

func TestNewVersionReplacesOnlyTheOldInputs(t *testing.T) {
	t.Parallel()
	r := joined(t)
	s := r.serveFiles()
	src := s.source("mkdir conf old linked moved; echo 1 >app; echo 1 >conf/a; echo 1 >old/f; echo 1 >linked/f; echo 1 >moved/f; echo 1 >same; echo 1 >edited")
	spec := follower("s")
	r.place(atVersion(spec, 1, src.input()))
	r.awaitVersion("s", 1, 0)
	first := r.pidIn("s", "pid")
	outside := s.source("echo outside >f").dir
	source{s, r.file("s", "")}.edit("echo own >data; echo own >old/data; echo own >edited; rm -r linked moved app; ln -s " + outside + " linked; ln -s " + outside + " moved; ln " + outside + "/f app")

	s.allow(0)
	r.place(atVersion(spec, 2, src.edit("rm -r old moved conf/a; echo 2 >app; echo 2 >conf/b; echo 2 >linked/f").input()))
	r.awaitReplica("s", "the fetch", func(got protocol.ReplicaReport) bool {
		return got.State == api.ReplicaStarting && strings.HasPrefix(got.Reason, "fetching its inputs")
	})
	if !first.Alive() {
		t.Error("the old process was stopped before the inputs had come")
	}
	s.allow(unlimited)
	r.awaitVersion("s", 2, 0)
	r.wantFiles("s", "./app:2", "./conf/b:2", "./data:own", "./edited:1", "./linked/f:2", "./old/data:own", "./same:1")
	if data, _ := os.ReadFile(filepath.Join(outside, "f")); string(data) != "outside\n" {
		t.Errorf("the file beyond the replica's links holds %q", data)
	}

	r.place(atVersion(spec, 3, src.edit("echo 3 >old").input()))
	r.awaitReplica("s", "a failure", func(got protocol.ReplicaReport) bool {
		return got.State == api.ReplicaFailing && strings.Contains(got.Reason, `own data is in the way at "old"`)
	})
	r.place(atVersion(spec, 4))
	r.awaitReplica("s", "the last version", func(got protocol.ReplicaReport) bool { return got.State == api.ReplicaReady && got.Version == 4 })
	r.wantFiles("s", "./data:own", "./old/data:own")
}

func TestReplicaRestartsWithoutTheStore(t *testing.T) {
	t.Parallel()
	r := joined(t, func(c *agent.Config) { c.CacheSize = 1 })
	s := r.serveFiles()
	spec := atVersion(follower("s"), 1, s.source("echo 1 >app").input())
	r.place(spec)
	r.awaitVersion("s", 1, 0)
	s.allow(0)
	r.must(r.pidIn("s", "pid").Kill())
	r.awaitVersion("s", 1, 1)

	r.stopAgent()
	r.must(os.Remove(r.file("s", "pid")))
	r.startAgent()
	r.resync(protocol.Order{Replicas: []protocol.Replica{spec}})
	r.pidIn("s", "pid")
	r.wantFiles("s", "./app:1")
}

func TestOldVersionRunsOnIfTheNewInputsAreGone(t *testing.T) {
	t.Parallel()
	r := joined(t)
	r.serveFiles()
	r.place(follower("s"))
	r.awaitVersion("s", 1, 0)
	pid := r.pidIn("s", "pid")
	r.place(atVersion(follower("s"), 2, api.Input{Manifest: strings.Repeat("0", 64)}))
	r.wantReason(r.wantReplica("s", api.ReplicaFailing, 1).Reason, "its inputs cannot be fetched")
	if !pid.Alive() {
		t.Error("the old process was stopped")
	}
}
