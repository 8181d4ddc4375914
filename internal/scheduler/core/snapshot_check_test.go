package core

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
	"github.com/billet-sched/billet/pkg/api"
)

func TestCheckFindsWhatASnapshotLacks(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	w.submit("ann", api.Task{ID: "many", Count: 3, Command: []string{"work"}})
	for name, spoil := range map[string]func(*Snapshot){
		"host":       func(p *Snapshot) { p.Parts[0].Hosts = nil },
		"spec":       func(p *Snapshot) { p.Parts[1].Specs = nil },
		"origin":     func(p *Snapshot) { p.Parts[1].Origins = nil },
		"request":    func(p *Snapshot) { p.Parts[1].Tasks[0].Request = nil },
		"attempt":    func(p *Snapshot) { p.Parts[1].Tasks[1].Attempts = nil },
		"ended task": func(p *Snapshot) { p.Pool.Ended = []uint64{99} },
		"first task": func(p *Snapshot) { p.Pool.Ended = []uint64{0} },
		"remainder":  func(p *Snapshot) { p.Pool.Ended = []uint64{99 | snapshot.RemainderBit} },
		"array":      func(p *Snapshot) { p.Pool.Unannounced = []string{"gone"} },
		"replica":    func(p *Snapshot) { p.Pool.Moving = []string{"gone"} },
		"context":    func(p *Snapshot) { p.Pool.Unbegun = []string{"gone"} },
		"part":       func(p *Snapshot) { p.Parts = p.Parts[:1] },
	} {
		var stored bytes.Buffer
		spoilt := w.writer.Snapshot()
		spoil(spoilt)
		if err := spoilt.Encode(&stored); err != nil {
			t.Fatal(err)
		}
		_, _, checked := snapshot.Check(bytes.NewReader(stored.Bytes()))
		if _, restored := Restore(testConfig, &stored); checked == nil || restored == nil {
			t.Errorf("%s missing: Check says %v and Restore says %v", name, checked, restored)
		}
	}
}

// The writer tries a reservation again, and may keep it for longer, without deciding any change.
func TestAWritersSnapshotOfAReservationIsAFollowers(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(api.Host{ID: "h", Capacity: cores(2)})
	w.submit("ann", api.Task{ID: "small", Count: 2}, api.Task{ID: "large", Resources: cores(2)})
	w.pass(2*testConfig.ReserveAfter, false)
	w.control(w.reportOf("small.0", 0, protocol.Report{Outcome: protocol.Exited, ExitCode: new(0)}))
	w.pass(6*testConfig.ReserveAfter, false)
	written, replayed := w.writer.Snapshot().Pool.Reservations, w.follower.Snapshot().Pool.Reservations
	if len(written) != 1 || !reflect.DeepEqual(written, replayed) {
		t.Errorf("the writer stores %+v, and the follower %+v", written, replayed)
	}
}
