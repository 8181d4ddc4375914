package dashboard_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestOutputIsShownInOrderFromItsEnd(t *testing.T) {
	s := newSite(t)
	s.Agent(machine("h1", 2))
	// Each line is written once the page has shown the one before it.
	shown := t.TempDir()
	s.Submit(api.Task{ID: "turns", Command: []string{"sh", "-c", `seq 1000000
		for n in a b; do
			echo out-$n; until [ -e "$0/out-$n" ]; do sleep 0.01; done
			echo err-$n >&2; until [ -e "$0/err-$n" ]; do sleep 0.01; done
		done`, shown}})
	for _, line := range []string{"out-a", "err-a", "out-b", "err-b"} {
		s.Eventually("the page shows "+line, func() bool { return strings.Contains(s.expect("task?id=turns", 200).html, ">"+line+"\n") })
		if err := os.WriteFile(filepath.Join(shown, line), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s.Await("turns", api.Succeeded)
	order := regexp.MustCompile(`(?s)>1000000\n.*>out-a\n.*>err-a\n.*>out-b\n.*>err-b\n`)
	s.Eventually("the page shows the last lines in order", func() bool { return order.MatchString(s.expect("task?id=turns", 200).html) })
}
