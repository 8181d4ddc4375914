package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/text/imagespec"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// A wait shorter than firstPoll causes no query and no message.
const (
	firstPoll    = 750 * time.Millisecond
	pollInterval = 2 * time.Second
)

func isWaiting(e activity.Explanation) bool { return e.State == api.Pending || isHeldUp(e) }

// isHeldUp reports whether a task that has a host waits for that host, or for its image's registry.
func isHeldUp(e activity.Explanation) bool {
	return slices.ContainsFunc(e.Reasons, func(r activity.Reason) bool {
		return r.Code == activity.Unreachable || r.Code == activity.Transfer && strings.HasPrefix(r.Detail, imagespec.WaitingForRegistry)
	})
}

func canNeverStart(e activity.Explanation) bool { return e.WaitingHelps != nil && !*e.WaitingHelps }

func needsAttention(e activity.Explanation) bool { return canNeverStart(e) || isHeldUp(e) }

// explainWaits polls the first of ids that has not ended. If worthReporting says so, it
// prints why that task waits to standard error, and again whenever the reasons change.
func (a *app) explainWaits(ctx context.Context, c *client.Client, ids []string, worthReporting func(activity.Explanation) bool) (stop func()) {
	return inBackground(ctx, func(ctx context.Context) {
		printed := ""
		for delay := firstPoll; len(ids) > 0 && wakeup.Sleep(ctx, delay); {
			delay = pollInterval
			switch why, err := c.Why(ctx, ids[0]); {
			case err != nil: // The call that waits gets the same error, and reports it.
			case why.State.Final():
				ids = ids[1:]
				delay = 0
			case worthReporting(why) && reasonsKey(why) != printed:
				printed = reasonsKey(why)
				a.notef("%s", why.Summary)
				for _, r := range reasonsBeyondSummary(why) {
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
	placed = a.showProgress(ctx, tasksProgress(c, []string{id}))
	return placed, func() {
		placed()
		stopExplaining()
	}
}

// tasksProgress asks only about the tasks and arrays that it has not seen end.
func tasksProgress(c *client.Client, ids []string) output.ProgressFunc {
	seen := make([]api.TaskStatus, len(ids))
	return func(ctx context.Context) string {
		var unended []string
		for i, id := range ids {
			if !seen[i].State.Final() {
				unended = append(unended, id)
			}
		}
		known, err := c.Statuses(ctx, unended...)
		if err != nil {
			return ""
		}
		for i, id := range ids {
			if !seen[i].State.Final() {
				// One that ended and was forgotten between two polls has no state, and is left out.
				seen[i] = known[id]
			}
		}
		if len(seen) == 1 && seen[0].Counts == nil {
			return taskProgress(seen[0])
		}
		return progressSummary(countStates(seen))
	}
}

func taskProgress(t api.TaskStatus) string {
	switch {
	case t.State == api.Pending:
		return t.ID + " is pending" + reasonSuffix(statusDetail(t))
	case t.State != api.Assigned && t.State != api.Running:
		return ""
	case t.Unreachable:
		return fmt.Sprintf("%s is unreachable on %s", t.ID, t.Host)
	case t.Attempt > 1:
		return fmt.Sprintf("%s is %s on %s, attempt %d", t.ID, t.State, t.Host, t.Attempt)
	}
	return fmt.Sprintf("%s is %s on %s", t.ID, t.State, t.Host)
}

func progressSummary(counts map[api.TaskState]int) string {
	ended := total(counts) - counts[api.Pending] - counts[api.Assigned] - counts[api.Running]
	return fmt.Sprintf("%d of %s ended: %s", ended, phrase.Counted(total(counts), "task"), stateCounts(counts))
}

// explainUnsettled returns a function that takes one service's statuses. At most every pollInterval,
// it prints why the service is not settled to standard error, if that has changed.
func (a *app) explainUnsettled(ctx context.Context, c *client.Client) func(api.ServiceStatus) {
	next := time.Now().Add(firstPoll)
	printed := ""
	return func(s api.ServiceStatus) {
		if s.Settled || time.Now().Before(next) {
			return
		}
		next = time.Now().Add(pollInterval)
		if lines := unsettledReasons(ctx, c, s); strings.Join(lines, "\n") != printed {
			printed = strings.Join(lines, "\n")
			for _, line := range lines {
				a.notef("%s", line)
			}
		}
	}
}

// unsettledReasons says in a few lines why a service is not settled.
func unsettledReasons(ctx context.Context, c *client.Client, s api.ServiceStatus) []string {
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

// reasonsKey is equal for explanations that differ only in numbers and names.
func reasonsKey(e activity.Explanation) string {
	list := make([]string, len(e.Reasons))
	for i, r := range e.Reasons {
		list[i] = string(r.Code) + ":" + r.Subject
	}
	slices.Sort(list)
	return e.Task + " " + strings.Join(list, " ")
}

// reasonsBeyondSummary leaves out what the summary gives in full.
func reasonsBeyondSummary(e activity.Explanation) []activity.Reason {
	if isHeldUp(e) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(e.Reasons), func(r activity.Reason) bool {
		return isDependency(r) || r.Code == activity.RetryDelay
	})
}

func isDependency(r activity.Reason) bool { return r.Code == activity.Dependency }
