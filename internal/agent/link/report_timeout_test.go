package link

import (
	"slices"
	"testing"
	"time"
)

func TestTheReportTimeoutGrowsWithTheQueueAndShrinksAgain(t *testing.T) {
	var p ReportTimeout
	var waits []time.Duration
	now := time.Unix(1, 0)
	send := func(took time.Duration) {
		wait := p.Sending(now)
		waits = append(waits, wait/time.Second)
		now = now.Add(min(took, wait))
		if took < wait {
			p.Acknowledged(now)
		}
	}
	for _, took := range []time.Duration{5, 5, 5, 5, 0, 0, 99, 99, 99, 99, 99, 99} {
		send(took * time.Second)
	}
	if want := []time.Duration{3, 3, 6, 22, 10, 3, 3, 3, 6, 12, 24, 30}; !slices.Equal(waits, want) {
		t.Errorf("it waits for %d seconds, want %d", waits, want)
	}
}
