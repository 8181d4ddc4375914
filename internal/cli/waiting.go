package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// A wait shorter than firstLook is not worth a word, nor a query.
const (
	firstLook = 750 * time.Millisecond
	laterLook = 2 * time.Second
)

func isWaiting(e activity.Explanation) bool { return e.State == api.Pending || isUnreachable(e) }

func isUnreachable(e activity.Explanation) bool {
	return slices.ContainsFunc(e.Reasons, func(r activity.Reason) bool { return r.Code == activity.Unreachable })
}

func waitingIsFutile(e activity.Explanation) bool { return e.WaitingHelps != nil && !*e.WaitingHelps }

func needsAttention(e activity.Explanation) bool { return waitingIsFutile(e) || isUnreachable(e) }

// explainWaits looks now and then at the first of ids that has not ended. If it
// is worth telling, standard error says why it waits, and again when that changes.
func (a *app) explainWaits(ctx context.Context, c *client.Client, ids []string, worthTelling func(activity.Explanation) bool) (stop func()) {
	return inBackground(ctx, func(ctx context.Context) {
		told := ""
		for delay := firstLook; len(ids) > 0 && wakeup.Sleep(ctx, delay); {
			delay = laterLook
			switch why, err := c.Why(ctx, ids[0]); {
			case err != nil: // The call that waits meets the same trouble, and reports it.
			case why.State.Final():
				ids, delay = ids[1:], 0
			case worthTelling(why) && causes(why) != told:
				told = causes(why)
				a.notef("%s", why.Summary)
				for _, r := range ownReasons(why) {
					a.notef("  %s", r.Detail)
				}
			}
		}
	})
}

// followPending explains why a task waits whose output is about to be copied, and shows for
// how long. The caller must call placed before any output, which a redrawn line would erase.
func (a *app) followPending(ctx context.Context, c *client.Client, id string) (placed, stop func()) {
	stopExplaining := a.explainWaits(ctx, c, []string{id}, isWaiting)
	placed = a.showProgress(ctx, lookAtTasks(c, []string{id}))
	return placed, func() {
		placed()
		stopExplaining()
	}
}

// lookAtTasks asks only about the tasks and arrays that it has not seen end.
func lookAtTasks(c *client.Client, ids []string) look {
	seen := make([]api.TaskStatus, len(ids))
	return func(ctx context.Context) string {
		for i, id := range ids {
			if seen[i].State.Final() {
				continue
			}
			t, err := c.Status(ctx, id)
			if err != nil && !errors.Is(err, client.ErrNotFound) {
				return ""
			}
			// One that ended and was forgotten between two looks has no state, and is left out.
			seen[i] = t
		}
		if len(seen) == 1 && seen[0].Counts == nil {
			return taskStanding(seen[0])
		}
		return headway(countStates(seen))
	}
}

func taskStanding(t api.TaskStatus) string {
	switch {
	case t.State == api.Pending:
		return t.ID + " is pending" + because(remark(t))
	case t.State != api.Assigned && t.State != api.Running:
		return ""
	case t.Unreachable:
		return fmt.Sprintf("%s is unreachable on %s", t.ID, t.Host)
	case t.Attempt > 1:
		return fmt.Sprintf("%s is %s on %s, attempt %d", t.ID, t.State, t.Host, t.Attempt)
	}
	return fmt.Sprintf("%s is %s on %s", t.ID, t.State, t.Host)
}

func headway(counts map[api.TaskState]int) string {
	ended := total(counts) - counts[api.Pending] - counts[api.Assigned] - counts[api.Running]
	return fmt.Sprintf("%d of %s ended: %s", ended, phrase.Counted(total(counts), "task"), tallied(counts))
}

// explainUnsettled returns a function to be told one service's statuses. Now and
// then it says on standard error what holds the service up, if that has changed.
func (a *app) explainUnsettled(ctx context.Context, c *client.Client) func(api.ServiceStatus) {
	next, told := time.Now().Add(firstLook), ""
	return func(s api.ServiceStatus) {
		if s.Settled || time.Now().Before(next) {
			return
		}
		next = time.Now().Add(laterLook)
		if lines := holdUps(ctx, c, s); strings.Join(lines, "\n") != told {
			told = strings.Join(lines, "\n")
			for _, line := range lines {
				a.notef("%s", line)
			}
		}
	}
}

// holdUps says in a few lines why a service is not settled.
func holdUps(ctx context.Context, c *client.Client, s api.ServiceStatus) []string {
	why, err := c.Why(ctx, s.Name)
	// A task of the same name hides the service. An error is for the call that waits to report.
	if err != nil || why.Service == "" {
		return []string{s.Name + ": " + serviceState(s)}
	}
	lines := []string{why.Summary}
	for _, r := range why.Reasons {
		lines = append(lines, "  "+r.Detail)
	}
	return lines
}

// causes is equal for explanations that differ only in numbers and names.
func causes(e activity.Explanation) string {
	list := make([]string, len(e.Reasons))
	for i, r := range e.Reasons {
		list[i] = string(r.Code) + ":" + r.Subject
	}
	slices.Sort(list)
	return e.Task + " " + strings.Join(list, " ")
}

// ownReasons leaves out what the summary gives in full.
func ownReasons(e activity.Explanation) []activity.Reason {
	if isUnreachable(e) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(e.Reasons), func(r activity.Reason) bool { return isDependency(r) || r.Code == activity.RetryDelay })
}

func isDependency(r activity.Reason) bool { return r.Code == activity.Dependency }
