package filestore

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

func TestTreesAreCheckedBeforeTheIndexIsLoaded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, streams.FileLimits{})
	ctx := t.Context()
	holds := func(tree protocol.Tree, by attempt) bool {
		w.store.lookup.timeout = time.Minute
		w.store.lookUp(ctx, tree.Manifest, by)
		return w.store.hold(tree, by)
	}
	source := sourceOf(t, ownChunk(1))
	w.newStore()
	if holds(protocol.Tree{Owner: "ann.a", Manifest: source.Manifest}, attempt{}) {
		t.Error("a pool without files accepts a tree")
	}

	inputs := w.takeOver().upload("ann.a", source)
	running := attempt{"h1", "build/1"}
	w.writer.active[running] = "ann.a"
	source = sourceOf(t, ownChunk(2))
	check(t, source.Send(ctx, w.host(running), nil))
	outputs := protocol.Tree{Owner: "ann.a", Manifest: source.Manifest}
	w.newStore()
	for _, test := range []struct {
		tree protocol.Tree
		by   attempt
		want bool
	}{
		{inputs, attempt{}, true},
		{outputs, running, true},
		{protocol.Tree{Owner: "bob", Manifest: inputs.Manifest}, attempt{}, false},
		{protocol.Tree{Owner: "ann.a", Manifest: "a b.>"}, running, false},
		{inputs, running, false},
		{outputs, attempt{}, false},
		{outputs, attempt{"h2", running.key}, false},
		{outputs, attempt{"h1", strings.Repeat("k", 1<<20)}, false},
	} {
		if got := holds(test.tree, test.by); got != test.want {
			t.Errorf("%v from %.20v is accepted: %t", test.tree, test.by, got)
		}
	}

	// A store that does not answer loses no work.
	w.newStore()
	expired, cancel := context.WithTimeout(ctx, 0)
	defer cancel()
	w.store.LookUpInputs(expired, inputs.Manifest)
	if !w.store.HoldInputs(inputs) {
		t.Error("a tree is refused because it could not be looked up")
	}
}
