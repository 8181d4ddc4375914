package dashboard

import (
	"errors"
	"slices"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const tasksPerPage = 100

var taskStates = []string{
	string(api.Pending), string(api.Assigned), string(api.Running),
	string(api.Succeeded), string(api.Failed), string(api.Cancelled), string(api.Lost),
}

func (v *request) taskFilter() client.TaskFilter {
	return client.TaskFilter{
		Host:    v.Get("host"),
		Owner:   v.Get("owner"),
		Queue:   v.Get("queue"),
		Context: v.Get("context"),
		Array:   v.Get("array"),
	}
}

// TaskFields names the fields of taskFilter that a form offers.
func (*request) TaskFields() []string { return []string{"host", "queue", "owner", "context", "array"} }

type tasksView struct {
	*request
	States []option
	Tasks  []api.TaskStatus
	Found  int
	// Limit is how many tasks were looked at, if there may be more.
	Limit int
	Pager pager
}

func taskList(v *request) (any, error) {
	state, options, err := v.choose("state", "all", taskStates)
	if err != nil {
		return nil, err
	}
	filter := v.taskFilter()
	limit := maxTasks
	filter.State = api.TaskState(state)
	if v.Has("q") {
		limit = maxSearchedTasks
	}
	tasks, err := v.tasks(filter, limit)
	if err != nil {
		return nil, err
	}
	page := &tasksView{request: v, States: options}
	if len(tasks) == limit {
		page.Limit = limit
	}
	if v.Has("q") {
		tasks, err = v.search(tasks, filter == (client.TaskFilter{}))
		if err != nil {
			return nil, err
		}
	}
	page.Found = len(tasks)
	page.Tasks, page.Pager, err = paginate(v, tasks, tasksPerPage)
	return page, err
}

// search keeps the tasks whose ids contain the text. With anyAge, the one that has it as
// its whole id comes first, even if it is too old to be among them.
func (v *request) search(tasks []api.TaskStatus, anyAge bool) (found []api.TaskStatus, _ error) {
	text := v.Get("q")
	lower := strings.ToLower(text)
	for _, t := range tasks {
		if contains(t.ID, lower) && (!anyAge || t.ID != text) {
			found = append(found, t)
		}
	}
	if !anyAge {
		return found, nil
	}
	exact, err := v.task(text)
	if errors.Is(err, client.ErrNotFound) {
		return found, nil
	}
	return slices.Insert(found, 0, exact), err
}
