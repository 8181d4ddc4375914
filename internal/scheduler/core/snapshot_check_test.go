package core

import (
	"bytes"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestCheckFindsWhatASnapshotLacks(t *testing.T) {
	w := newWorld(t.Fatalf)
	w.join(oneCore("h"))
	w.submit("ann", api.Task{ID: "many", Count: 3, Command: []string{"work"}})
	for name, spoil := range map[string]func(*Snapshot){
		"host":       func(p *Snapshot) { p.parts[0].Hosts = nil },
		"kind":       func(p *Snapshot) { p.parts[1].Kinds = nil },
		"source":     func(p *Snapshot) { p.parts[1].Sources = nil },
		"request":    func(p *Snapshot) { p.parts[1].Tasks[0].Request = nil },
		"attempt":    func(p *Snapshot) { p.parts[1].Tasks[1].Attempts = nil },
		"ended task": func(p *Snapshot) { p.pool.Ended = []uint64{99} },
		"context":    func(p *Snapshot) { p.pool.Unbegun = []string{"gone"} },
		"part":       func(p *Snapshot) { p.parts = p.parts[:1] },
	} {
		var stored bytes.Buffer
		snapshot := w.writer.Snapshot()
		spoil(snapshot)
		if err := snapshot.Encode(&stored); err != nil {
			t.Fatal(err)
		}
		_, _, checked := Check(bytes.NewReader(stored.Bytes()))
		if _, restored := Restore(testConfig, &stored); checked == nil || restored == nil {
			t.Errorf("without a %s, Check says %v and Restore says %v", name, checked, restored)
		}
	}
}
