package dashboard

import (
	"slices"
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// attempt is a try of a task, whether it has been retried or is the latest.
type attempt struct {
	Number         int
	Host, State    string
	Started, Ended *time.Time
	ExitCode       *int
	Reason         string
}

func attemptsOf(t api.TaskStatus) (list []attempt) {
	for _, a := range t.Retried {
		list = append(list, attempt{a.Number, a.Host, "retried", a.Started, &a.Ended, a.ExitCode, a.Reason})
	}
	if t.Attempt > 0 && (len(list) == 0 || list[len(list)-1].Number < t.Attempt) {
		list = append(list, attempt{t.Attempt, t.Host, string(t.State), t.Started, t.Ended, t.ExitCode, t.Reason})
	}
	return list
}

type taskView struct {
	api.TaskStatus
	Why      activity.Explanation
	Attempts []attempt
	// States counts an array's tasks.
	States []option
	// Showing is the attempt whose output is shown, or zero if there has been none.
	Showing int
	// Withheld means that viewers may not read output.
	Withheld bool
	Output   printed
	pool     string
}

// LogsCommand prints all of the output that is shown.
func (t *taskView) LogsCommand() string {
	argv := []string{"billet", "logs", t.ID}
	if t.Showing != t.Attempt {
		argv = append(argv, "--attempt", strconv.Itoa(t.Showing))
	}
	if t.pool != api.DefaultPool {
		argv = append(argv, "--pool", t.pool)
	}
	return phrase.Command(argv)
}

// NeverStarts reports whether the task waits for something that waiting cannot bring.
func (t *taskView) NeverStarts() bool { return t.Why.WaitingHelps != nil && !*t.Why.WaitingHelps }

func taskPage(v *request) (any, error) {
	t, err := v.task(v.Get("id"))
	if err != nil {
		return nil, err
	}
	page := &taskView{
		TaskStatus: t,
		pool:       v.name,
		Attempts:   attemptsOf(t),
		Showing:    t.Attempt,
		Withheld:   !v.cfg.Login.Anonymous && !v.cfg.HasToken,
	}
	page.Why, err = v.why(t.ID)
	if err != nil {
		return nil, err
	}
	if t.Counts != nil {
		for _, state := range taskStates {
			page.States = append(page.States, option{Name: state, Count: t.Counts[api.TaskState(state)]})
		}
		page.States = slices.DeleteFunc(page.States, func(o option) bool { return o.Count == 0 })
		return page, nil
	}
	if v.Has("attempt") {
		page.Showing, err = strconv.Atoi(v.Get("attempt"))
		if err != nil || page.Showing < 1 || page.Showing > t.Attempt {
			return nil, badAddress("Task %s has no attempt %q: it has had %d.", t.ID, v.Get("attempt"), t.Attempt)
		}
	}
	if page.Showing > 0 && !page.Withheld {
		page.Output = v.output(t, page.Showing)
	}
	return page, nil
}
