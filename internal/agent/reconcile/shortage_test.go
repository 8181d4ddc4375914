package reconcile

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
)

func TestShortHostSaysSoAndDeclinesWork(t *testing.T) {
	s := begin(t, testHost)
	s.SetShortage("disk space")
	s.expect("beat")
	s.next(protocol.Order{Start: shared("a")})
	if effects := s.Effects(); len(effects.Start) > 0 || effects.Reports[0].Outcome != protocol.Declined || s.Heartbeat().ShortOf != "disk space" {
		t.Errorf("effects = %+v, with the heartbeat %+v", effects, s.Heartbeat())
	}
	s.SetShortage("")
	s.expect("beat")
	s.next(protocol.Order{Start: shared("b")})
	s.expect("start b")
}
