package rpc

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
)

func TestEveryOperationHasAHandler(t *testing.T) {
	table := handlers()
	for _, op := range protocol.Operations() {
		if _, ok := table[op.Name()]; !ok {
			t.Errorf("the %s query has no handler", op.Name())
		}
		delete(table, op.Name())
	}
	for name := range table {
		t.Errorf("protocol.Operations leaves out the %s query", name)
	}
}
