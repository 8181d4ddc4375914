package backup_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
)

// releasedKinds has every kind of change that a release can write.
var releasedKinds = strings.Fields(`
	accepted rejected queued reserved unreserved preempting assigned started stopping retrying
	succeeded failed cancelled lost forgiven forgotten
	host-described host-condition host-term host-up host-lost host-abandoned host-forgotten
	host-draining host-drained host-undrained host-held host-quarantined host-released
	settings-changed pool-rewound
	service-updated service-deleted rebalance
	replica-added replica-ready replica-failing replica-noted replica-updated replica-stopping replica-dropped
	role-changed role-taken`)

func TestGoldenLedgersHaveEveryReleasedKindOfChange(t *testing.T) {
	t.Parallel()
	dirs, err := os.ReadDir(goldenDir)
	if err != nil {
		t.Fatal(err)
	}
	found := map[change.Kind]bool{}
	for _, dir := range dirs {
		var reader ledger.Reader
		for i, record := range frames(readGolden(t, filepath.Join(dir.Name(), "ledger"))) {
			commit, err := reader.Read(uint64(i+1), record)
			if err != nil {
				t.Fatal(err)
			}
			if commit == nil {
				continue
			}
			for _, record := range commit.Changes {
				found[record.Kind] = true
			}
		}
	}
	for _, kind := range releasedKinds {
		if !found[change.Kind(kind)] {
			t.Errorf("no golden ledger has a change of kind %s", kind)
		}
		delete(found, change.Kind(kind))
	}
	for kind := range found {
		t.Errorf("a golden ledger has a change of kind %s, which releasedKinds lacks", kind)
	}
}
