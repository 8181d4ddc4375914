package dashboard_test

import (
	"regexp"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestOutputIsShownInOrderFromItsEnd(t *testing.T) {
	s := newSite(t)
	s.Agent(machine("h1", 2))
	// Each line is written once the one before it is stored.
	s.Submit(api.Task{ID: "turns", Command: []string{"sh", "-c", `seq 1000000
		for n in a b; do
			echo out-$n; until tail -n 1 ../stdout.* | grep -q out-$n; do sleep 0.01; done
			echo err-$n >&2; until grep -qs err-$n ../stderr.0; do sleep 0.01; done
		done`}})
	s.Await("turns", api.Succeeded)
	order := regexp.MustCompile(`(?s)>1000000\n.*>out-a\n.*>err-a\n.*>out-b\n.*>err-b\n`)
	s.Eventually("the page shows the last lines in order", func() bool { return order.MatchString(s.expect("task?id=turns", 200).html) })
}
