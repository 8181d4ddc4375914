package core

import (
	"bytes"
	"testing"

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
			t.Errorf("without a %s, Check says %v and Restore says %v", name, checked, restored)
		}
	}
}
