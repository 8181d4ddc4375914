package sizeflag

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestASmallSizeNeedsItsUnit(t *testing.T) {
	for text, want := range map[string]api.Quantity{"0": 0, "4096B": 4096, "4Ki": 4096, "1048576": 1 << 20, "4096Mi": 4 << 30} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%s is read as %d, %v", text, got, err)
		}
	}
	if _, err := Parse(" 4096 "); err == nil || !strings.Contains(err.Error(), "4096Mi") {
		t.Errorf("4096 gives %v", err)
	}
	if _, err := ParseCapacity([]string{"cpu=4", "memory=64000"}); err == nil || !strings.Contains(err.Error(), "64000Mi") {
		t.Errorf("a capacity of memory=64000 gives %v", err)
	}
	if _, err := ParseCapacity([]string{"memory=0,seats=4096"}); err != nil {
		t.Error(err)
	}
}
