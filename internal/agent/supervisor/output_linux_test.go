package supervisor

import (
	"fmt"
	"slices"
	"testing"

	"github.com/billet-sched/billet/internal/agent/output"
)

func TestStreamThatIsWrittenFirstComesFirstWithoutAPause(t *testing.T) {
	t.Parallel()
	f := open(t, t.TempDir())
	for i := range 40 {
		key, first := fmt.Sprint(i), i%2
		f.start(script(key, fmt.Sprintf("echo first >&%d; echo second >&%d", 1+first, 2-first)))
		f.ended(key)
		// Runs begin with stdout.
		want := [][]int{{len("first\n"), len("second\n")}, {0, len("first\n"), len("second\n")}}[first]
		if runs := f.read(key, output.Offsets{}).Runs; !slices.Equal(runs, want) {
			t.Errorf("descriptor %d was written first, and the runs are %v", 1+first, runs)
		}
	}
}
