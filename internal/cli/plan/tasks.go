package plan

import (
	"cmp"
	"fmt"

	"github.com/billet-sched/billet/pkg/api"
)

// defaultContext holds the tasks that name no context.
const defaultContext = "doc"

// task is one task of a document. One that is part of an array has the array's name as its group.
type task struct {
	api.Task
	group string
}

// Expand returns a document's tasks one by one, with an array's in its place. Each has a
// context, and an id that no other has.
func Expand(entries []api.Task) ([]api.Task, error) {
	tasks, err := expand(entries)
	list := make([]api.Task, len(tasks))
	for i := range tasks {
		list[i] = tasks[i].Task
	}
	return list, err
}

func expand(entries []api.Task) ([]task, error) {
	taken := make(map[string]bool, len(entries))
	for i := range entries {
		taken[entries[i].ID] = true
	}
	tasks := make([]task, 0, len(entries))
	for i, entry := range entries {
		if entry.ID == "" {
			entry.ID = fmt.Sprintf("task-%d", i+1)
			for taken[entry.ID] || takenMemberID(&entry, taken) != "" {
				entry.ID += "+"
			}
		} else if id := takenMemberID(&entry, taken); id != "" {
			return nil, fmt.Errorf("tasks[%d].id: one of the array's tasks would be %q, which is taken: choose another id", i, id)
		}
		t := task{Task: entry}
		t.Context = cmp.Or(t.Context, defaultContext)
		t.Count = 0
		if entry.Count == 0 {
			tasks = append(tasks, t)
			continue
		}
		t.group = "array " + entry.ID
		for index := range entry.Count {
			t.ID = api.MemberID(entry.ID, index)
			tasks = append(tasks, t)
		}
	}
	return tasks, nil
}

// takenMemberID returns an id of an array's tasks that is taken, if there is one.
func takenMemberID(array *api.Task, taken map[string]bool) string {
	for index := range array.Count {
		if id := api.MemberID(array.ID, index); taken[id] {
			return id
		}
	}
	return ""
}
