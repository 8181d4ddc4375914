package oom

import "testing"

func TestOOMScoreIsOver1000OnlyBeyondTheRequest(t *testing.T) {
	const host = 64 << 30
	for _, request := range []int64{1 << 20, 1 << 30, host / 2, host * 99 / 100} {
		score := func(used int64) float64 { return float64(ScoreAdj(request, host)) + 1000*float64(used)/host }
		if within, over := score(request), score(request+host/500); within >= 1000 || over <= 1000 {
			t.Errorf("a request of %d scores %.1f when used, and %.1f when exceeded", request, within, over)
		}
	}
}
