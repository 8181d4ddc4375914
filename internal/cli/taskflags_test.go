package cli

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// A new field of api.Task fails here until it has a flag, or is listed as needing a document.
func TestRunHasAFlagForEveryTaskField(t *testing.T) {
	needsDocument := []string{"After", "AfterFailure", "Count", "Gang"}
	var flags taskFlags
	cmd := &cobra.Command{}
	flags.register(cmd)
	err := cmd.ParseFlags(strings.Fields(`--id a --cpu 2 --env A=b --context c --exclusivity exclusive --require k=v --tag t
		--zone z --pod p --cluster c --avoid-host h --planner pack --queue q --preemptible --priority 1
		--retries 1 --retry-delay 1s --lost-after 1s --timeout 1s --out o --workdir /w
		--dedicated-cores --image i --entrypoint e --mount /m`))
	if err != nil {
		t.Fatal(err)
	}
	doc, err := flags.document([]string{"true"})
	if err != nil {
		t.Fatal(err)
	}
	// A task cannot have both a workdir and inputs, so those come after the check.
	if err := cmd.ParseFlags([]string{"--in", "."}); err != nil {
		t.Fatal(err)
	}
	doc.Tasks[0].Inputs = flags.parseInputs()
	doc.Tasks[0].Stdin = localInput{reader: strings.NewReader("")}.forTask()
	for f, value := range reflect.ValueOf(doc.Tasks[0]).Fields() {
		if value.IsZero() != slices.Contains(needsDocument, f.Name) {
			t.Errorf("Task.%s: give it a flag in taskflags.go and use that above, or else list it in needsDocument", f.Name)
		}
	}

	spec := protocol.ExecSpecOf(&doc.Tasks[0])
	for f, value := range reflect.ValueOf(spec).Fields() {
		if value.IsZero() {
			t.Errorf("protocol.ExecSpecOf leaves %s empty", f.Name)
		}
	}
}

// A new field of api.Task fails here until it reaches the host, or is listed as the scheduler's alone.
func TestEveryTaskFieldIsForTheSchedulerOrTheHost(t *testing.T) {
	forScheduler := strings.Fields(`ID Context Exclusivity Resources Require Tags Zone Pod Cluster Avoid Planner Queue
		Priority Retries RetryDelay LostAfter After AfterFailure Count Gang Preemptible`)
	for f := range reflect.TypeFor[api.Task]().Fields() {
		_, forHost := reflect.TypeFor[protocol.ExecSpec]().FieldByName(f.Name)
		if forHost == slices.Contains(forScheduler, f.Name) {
			t.Errorf("Task.%s: add it to protocol.ExecSpec under that name, or else list it in forScheduler", f.Name)
		}
	}
}
