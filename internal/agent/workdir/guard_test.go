package workdir

import (
	"testing"
	"time"
)

func TestOneSlowSampleDoesNotPauseTheGuard(t *testing.T) {
	const fast, slow = time.Millisecond, 100 * time.Millisecond
	var pace samplePace
	pace.next(fast)
	if pause := pace.next(slow); pause > guardEvery {
		t.Errorf("one slow sample pauses it for %s", pause)
	}
	if pause := pace.next(slow); pause != 50*slow {
		t.Errorf("samples that stay slow pause it for %s", pause)
	}
}
