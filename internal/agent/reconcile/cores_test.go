package reconcile

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func TestDedicatedCoresAreCheckedAfterARestart(t *testing.T) {
	all := attempt("all", "c", "")
	all.Resources = api.Resources{api.CPU: 4 * api.Core}
	all.DedicatedCores = true
	idle := func(key string) protocol.Order {
		a := attempt(key, "c", "")
		a.Resources = nil
		return protocol.Order{Start: []protocol.Attempt{a}}
	}
	s := begin(t, hostWith(protocol.FeatureDedicatedCores))
	s.next(protocol.Order{Start: []protocol.Attempt{all}})
	s.expect("start all")
	s.restart()
	s.Effects()
	s.next(idle("a"))
	s.expect("beat, a declined")
	s.exit("all")
	s.Effects()
	s.next(idle("b"))
	s.expect("start b")
}
