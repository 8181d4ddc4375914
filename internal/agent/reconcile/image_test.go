package reconcile

import (
	"testing"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func hostWith(feature string) api.Host {
	host := testHost
	host.Features = []string{feature}
	return host
}

func inImage(key, digest string) []protocol.Attempt {
	a := attempt(key, "c", "")
	a.Image = "tools"
	a.ImageDigest = digest
	return []protocol.Attempt{a}
}

func TestAnAgentThatRestartsWithoutTheMeansDeclinesTheWork(t *testing.T) {
	s := begin(t, hostWith(protocol.FeatureImages))
	s.next(protocol.Order{Start: inImage("pulling", "d")})
	s.expect("start pulling")
	s.restart()
	s.Missing("pulling", true)
	dedicated := attempt("dedicated", "c", "")
	dedicated.DedicatedCores = true
	s.next(protocol.Order{Full: true, Start: append(inImage("pulling", "d"), inImage("unheard", "d")[0], dedicated)})
	s.expect("beat, pulling declined, unheard declined, dedicated declined")
}

func TestAKeptAttemptWaitsForItsDigestOnlyIfThePoolKnowsItsImage(t *testing.T) {
	s := begin(t, hostWith(protocol.FeatureImages))
	for _, key := range []string{"cancelled", "known", "unknown"} {
		s.next(protocol.Order{Start: inImage(key, "")})
		s.Resolved(key, "mine")
	}
	s.Effects()
	s.next(protocol.Order{Full: true, Stop: []string{"cancelled"}, Keep: []string{"known", "unknown"}, Resume: inImage("known", "")})
	s.expect("beat, cancelled started, known started, unknown declined, cancelled stopped")
	s.next(protocol.Order{Resume: inImage("known", "mine")})
	s.expect("start known")
}
