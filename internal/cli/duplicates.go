package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/text/phrase"
)

// maxNotedDuplicates is how many resubmitted tasks get a line each.
const maxNotedDuplicates = 10

// errIfAllEnded returns an error if every task had ended before it was sent, since waiting would
// present an old result as new. accept tells the user how to get that result anyway.
func (s submission) errIfAllEnded(accept string) error {
	if len(s.Repeated) == 0 || len(s.Repeated) < len(s.IDs) || len(s.Services) > 0 {
		return nil
	}
	var last time.Time
	for _, t := range s.earlier {
		if !t.State.Final() {
			return nil
		}
		if t.Ended != nil && t.Ended.After(last) {
			last = *t.Ended
		}
	}
	if len(s.IDs) == 1 {
		return errors.Join(
			fmt.Errorf("task %s was not run again: it %s at %s", s.IDs[0], outcomeText(s.earlier[s.IDs[0]].State, ""), timeText(&last)),
			fmt.Errorf("to run it again, give it another id or none; to accept that result, %s", accept))
	}
	return errors.Join(
		fmt.Errorf("nothing was run again: all %d tasks had ended by %s", len(s.IDs), timeText(&last)),
		fmt.Errorf("to run them again, give them other ids or none; to accept those results, %s", accept))
}

func (a *app) noteDuplicates(s submission) {
	for _, id := range s.Repeated[:min(len(s.Repeated), maxNotedDuplicates)] {
		t := s.earlier[id]
		state := "is " + string(t.State)
		if t.State.Final() {
			state = outcomeText(t.State, "") + " at " + timeText(t.Ended)
		}
		a.notef("%s is a repeat, and is not run again: it %s", id, state)
	}
	if rest := len(s.Repeated) - maxNotedDuplicates; rest > 0 {
		a.notef("and so with %s", phrase.Counted(rest, "more task"))
	}
}
