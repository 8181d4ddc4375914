package replica

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func withInputs(spec protocol.Replica) protocol.Replica {
	spec.Version++
	spec.Inputs = []api.Input{{Manifest: "m"}}
	return spec
}

func TestNewReplicaWhoseInputsHaveNoRoomIsDeclined(t *testing.T) {
	w := newWorld(t, false)
	spec := withInputs(plain)
	w.order(protocol.Order{Replicas: []protocol.Replica{spec}})
	w.step()
	w.Fetched(w.time, "a", spec.Version, End{HostFault: true, Reason: "no room"})
	w.step()
	w.want(protocol.ReplicaDeclined, "no room")
	if len(w.runs) > 0 {
		t.Error("it was started without its inputs")
	}
}

func TestOldVersionRunsThroughAFetchOnlyInItsRole(t *testing.T) {
	w := holding(t, false, plain)
	old := w.live("a", Main)[0]
	spec := withInputs(plain)
	w.order(protocol.Order{Replicas: []protocol.Replica{spec}})
	w.step()
	w.Fetched(w.time, "a", spec.Version, End{HostFault: true, Reason: "no room"})
	w.step()
	w.want(api.ReplicaStarting, "no room")
	w.pass(maxBackoff)
	w.step()
	if w.fetches != 2 || old.stopped {
		t.Errorf("there were %d fetches, and the old process was stopped: %v", w.fetches, old.stopped)
	}

	spec.Role = "another"
	spec.Epoch++
	w.order(protocol.Order{Replicas: []protocol.Replica{spec}})
	w.step()
	if !old.stopped {
		t.Error("the old process runs on in a role that it has lost")
	}
}

func TestReplicaStartsOnlyWithThePoolsDigest(t *testing.T) {
	w := holding(t, false, plain)
	old := w.live("a", Main)[0]
	spec := plain
	spec.Version++
	spec.Image = "tools"
	w.order(protocol.Order{Replicas: []protocol.Replica{spec}})
	w.step()
	w.Resolved(w.time, "a", spec.Version, "mine")
	w.pass(maxBackoff)
	w.step()
	if got := w.byKey["a"].reported; got.ImageDigest != "mine" || got.ImageVersion != spec.Version || w.fetches != 1 || old.stopped {
		t.Fatalf("it reported %+v after %d fetches, and the old process was stopped: %v", got, w.fetches, old.stopped)
	}

	spec.ImageDigest = "the pool's"
	w.order(protocol.Order{Replicas: []protocol.Replica{spec}})
	w.step()
	if w.fetches != 2 || old.stopped {
		t.Fatalf("there were %d fetches, and the old process was stopped: %v", w.fetches, old.stopped)
	}
	w.Fetched(w.time, "a", spec.Version, End{OK: true})
	w.step()
	if !old.stopped {
		t.Error("the old process runs on, though the image is here")
	}
}

func TestReplicaOffersTheDigestThatARollbackHasLost(t *testing.T) {
	w := holding(t, false, plain)
	spec := plain
	spec.Version++
	spec.Image = "tools"
	order := func(digest string) {
		spec.ImageDigest = digest
		w.order(protocol.Order{Replicas: []protocol.Replica{spec}})
		w.step()
	}
	order("first")
	w.Fetched(w.time, "a", spec.Version, End{OK: true})
	w.step()
	old := w.live("a", Main)[0]

	order("")
	w.Ended(w.time, old.ID, End{Stopped: true})
	w.pass(maxBackoff)
	w.step()
	if r := w.byKey["a"]; r.reported.ImageDigest != "first" || r.main != nil {
		t.Fatalf("without a digest it reported %+v, and runs %+v", r.reported, r.main)
	}

	order("second")
	if w.fetches != 2 {
		t.Errorf("there were %d fetches of two images", w.fetches)
	}
}
