package desk

import (
	"testing"

	"github.com/billet-sched/billet/internal/wire"
)

func TestShortHostSaysSoAndDeclinesWork(t *testing.T) {
	s := begin(t, testHost)
	s.SetShort("disk space")
	s.expect("beat")
	s.next(wire.Order{Start: shared("a")})
	if effects := s.Effects(); len(effects.Start) > 0 || effects.Reports[0].Outcome != wire.Declined || s.Heartbeat().Short != "disk space" {
		t.Errorf("effects = %+v, with the heartbeat %+v", effects, s.Heartbeat())
	}
	s.SetShort("")
	s.expect("beat")
	s.next(wire.Order{Start: shared("b")})
	s.expect("start b")
}
