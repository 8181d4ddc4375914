package sim

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/billet-sched/billet/internal/platform/mutation"
)

// breaches matches, for each safeguard that can be switched off, the promise that the simulation must then find broken.
var breaches = map[mutation.Name]string{
	mutation.IgnoreLedgerFence: "ledger|twice",
	mutation.ObeyStaleOrders:   "starts twice|two leaders|discarded an attempt",
	mutation.AcceptDuplicates:  "twice",

	mutation.SkipWaitForLostHost: "before its wait",
	mutation.DiscardLateResults:  "reached the pool in time",
	mutation.SkipRetryPause:      "before its pause",

	mutation.DropLastCopy:         "last copy|without its data",
	mutation.SkipLeaderPing:       "without its data",
	mutation.IgnoreMissedWrites:   "without its data",
	mutation.TrustOutdatedReports: "not caught up",
	mutation.IgnoreWipedDirectory: "without its data",
}

// buildMutant builds the simulation so that the environment can switch a safeguard off.
func buildMutant(t *testing.T) (program string) {
	program = filepath.Join(t.TempDir(), "mutant")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", program, "-tags", "mutations", "-vet=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

func TestEachSafeguardIsMissed(t *testing.T) {
	t.Parallel()
	program := buildMutant(t)
	for name, breach := range breaches {
		t.Run(string(name), func(t *testing.T) {
			// The run ends at the first seed that notices, which any change to Billet may make another.
			run := exec.CommandContext(t.Context(), program, "-test.run", "PromisesHold", "-sim.seeds", "3000", "-sim.until", breach)
			run.Env = append(os.Environ(), mutation.Variable+"="+string(name))
			out, _ := run.CombinedOutput() // It fails if all is well.
			found := regexp.MustCompile(`seed \d+: .*(` + breach + `).*`).Find(out)
			if found == nil {
				t.Fatalf("no seed notices:\n%s", out)
			}
			t.Logf("%s", found)
		})
	}
}
