package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// maxNotedRepeats is how many repeats get a line each.
const maxNotedRepeats = 10

// submission is a document that has been sent.
type submission struct {
	client.Receipt
	// Repeated lists the ids that the pool had already, and so does not run again.
	Repeated []string `json:"repeated,omitempty"`
	// earlier has their statuses from just before the document was sent.
	earlier map[string]api.TaskStatus
}

// send submits a document, and finds out which of its tasks are repeats. It looks before it sends,
// since afterwards a task that has only just ended cannot be told from one that ended before.
func send(ctx context.Context, c *client.Client, doc api.Document) (s submission, err error) {
	var ids []string
	for _, t := range doc.Tasks {
		if t.ID != "" {
			ids = append(ids, t.ID)
		}
	}
	if s.earlier, err = c.Statuses(ctx, ids...); err != nil {
		return s, fmt.Errorf("nothing was submitted: %w", err)
	}
	for _, id := range ids {
		if _, known := s.earlier[id]; known {
			s.Repeated = append(s.Repeated, id)
		}
	}
	s.Receipt, err = c.Submit(ctx, doc)
	return s, err
}

// stale returns an error if all that was sent had ended before, so that waiting would pass off an old result as new.
// It ends with accept, which says how to have that result all the same.
func (s submission) stale(accept string) error {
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
			fmt.Errorf("task %s was not run again: it %s at %s", s.IDs[0], ending(s.earlier[s.IDs[0]].State, ""), timeText(&last)),
			fmt.Errorf("to run it again, give it another id or none; to accept that result, %s", accept))
	}
	return errors.Join(
		fmt.Errorf("nothing was run again: all %d tasks had ended by %s", len(s.IDs), timeText(&last)),
		fmt.Errorf("to run them again, give them other ids or none; to accept those results, %s", accept))
}

func (a *app) noteRepeats(s submission) {
	for _, id := range s.Repeated[:min(len(s.Repeated), maxNotedRepeats)] {
		t := s.earlier[id]
		standing := "is " + string(t.State)
		if t.State.Final() {
			standing = ending(t.State, "") + " at " + timeText(t.Ended)
		}
		a.notef("%s is a repeat, and is not run again: it %s", id, standing)
	}
	if rest := len(s.Repeated) - maxNotedRepeats; rest > 0 {
		a.notef("and so with %s", phrase.Counted(rest, "more task"))
	}
}
