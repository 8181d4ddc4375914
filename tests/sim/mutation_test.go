package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// mutation cuts one safeguard out of Billet's source, by replacing one condition with another.
type mutation struct {
	file, from, to string
	// breach matches the promise that the simulation must then find broken.
	breach string
}

var mutations = map[string]mutation{
	"the ledger's fence": {"../../internal/scheduler/ledger/ledger.go", "!(Head{ID: w.ids[0]}).Is(data)", "false", "ledger|twice"},
	"the orders' stamp":  {"../../internal/agent/reconcile/order.go", "o.Stamp.Compare(d.stamp) < 0", "false", "starts twice|two leaders|discarded an attempt"},
	"deduplication":      {"../../internal/scheduler/core/submit.go", `ids[i] == ""`, `ids[i] == "" || s.named(ids[i]) != nil`, "twice"},

	"the wait for a lost host": {"../../internal/scheduler/core/unreachable.go", "!s.now.Before(s.waitEnds(t))", "true", "before its wait"},
	"the late result":          {"../../internal/scheduler/core/control.go", "t != nil && report.Outcome == wire.Exited", "false", "reached the pool in time"},
	"the pause before a retry": {"../../internal/scheduler/core/backoff.go", "s.now.Before(t.retryAt)", "false", "before its pause"},

	"keeping the last copy":    {"../../internal/scheduler/core/replica_loss.go", "s.mayHoldLatest(r)", "false", "last copy|without its data"},
	"the leader's answer":      {"../../internal/scheduler/core/replica_sync.go", "!s.sourceAnswered(r)", "false", "without its data"},
	"noting missed writes":     {"../../internal/scheduler/core/replica_data.go", "r.data == dataLatest", "r.data != dataNone", "without its data"},
	"the date of a report":     {"../../internal/scheduler/core/replica_sync.go", "asOf < r.returned", "false", "not caught up"},
	"noting a wiped directory": {"../../internal/scheduler/core/replica_data.go", "r.instance != r.host.instance", "false", "without its data"},
}

// buildMutant builds the simulation once, with every mutation behind a test of the variable BILLET_MUTATION.
func buildMutant(t *testing.T) (program string) {
	dir, sources := t.TempDir(), map[string]string{}
	for name, m := range mutations {
		if sources[m.file] == "" {
			source, err := os.ReadFile(m.file)
			if err != nil {
				t.Fatal(err)
			}
			sources[m.file] = string(source)
		}
		if strings.Count(sources[m.file], m.from) != 1 {
			t.Fatalf("%s does not have %q once", m.file, m.from)
		}
		either := fmt.Sprintf("(mutation != %[1]q && (%[2]s) || mutation == %[1]q && (%[3]s))", name, m.from, m.to)
		sources[m.file] = strings.Replace(sources[m.file], m.from, either, 1)
		pkg := filepath.Dir(m.file)
		sources[filepath.Join(pkg, "mutation.go")] = fmt.Sprintf("package %s\nimport \"os\"\nvar mutation = os.Getenv(\"BILLET_MUTATION\")\n", filepath.Base(pkg))
	}
	write := func(name string, data []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	replace := map[string]string{}
	for file, source := range sources {
		replace[file] = write(fmt.Sprint(len(replace), ".go"), []byte(source))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		t.Fatal(err)
	}
	program = filepath.Join(dir, "mutant")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", program, "-overlay", write("overlay.json", overlay), "-vet=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

func TestEachSafeguardIsMissed(t *testing.T) {
	t.Parallel()
	program := buildMutant(t)
	for name, m := range mutations {
		t.Run(name, func(t *testing.T) {
			// The run ends at the first seed that notices, which any change to Billet may make another.
			run := exec.CommandContext(t.Context(), program, "-test.run", "PromisesHold", "-sim.seeds", "3000", "-sim.until", m.breach)
			run.Env = append(os.Environ(), "BILLET_MUTATION="+name)
			out, _ := run.CombinedOutput() // It fails if all is well.
			found := regexp.MustCompile(`seed \d+: .*(` + m.breach + `).*`).Find(out)
			if found == nil {
				t.Fatalf("no seed notices:\n%s", out)
			}
			t.Logf("%s", found)
		})
	}
}
