package bench

import (
	"strings"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestAuditOfRealTasks(t *testing.T) {
	for story, want := range map[string]string{
		"a:assigned b:queued a:started a:succeeded b:assigned b:started b:succeeded": "",
		"a:assigned a:started a:succeeded a:succeeded":                               "came after succeeded",
		"a:assigned a:started a:started":                                             "came after started",
		"a:assigned a:succeeded":                                                     "came after assigned",
		"a:assigned a:started a:failed":                                              "unexpected failed",
		"a:assigned b:assigned":                                                      "room for 1",
	} {
		check, got := newEventChecker(1), ""
		for word := range strings.FieldsSeq(story) {
			task, kind, _ := strings.Cut(word, ":")
			if err := check.take(&api.Event{Task: task, Kind: api.EventKind(kind), Attempt: 1}); err != nil {
				got = err.Error()
			}
		}
		if !strings.Contains(got, want) || want == "" && (got != "" || check.succeeded != 2) {
			t.Errorf("%s: %q, want %q", story, got, want)
		}
	}
}
