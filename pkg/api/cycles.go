package api

import (
	"slices"
	"strings"
)

// visit is a task on the path being searched, and the next of its After to follow.
type visit struct{ task, next int }

// cycles refuses each entry of an After that closes a cycle. The search keeps
// its own stack, because a chain may be as long as the document.
func (v *validator) cycles(tasks []Task, index map[string]int) {
	if len(index) < 2 || !slices.ContainsFunc(tasks, func(t Task) bool { return len(t.After) > 0 }) {
		return
	}
	const unseen, finished = 0, -1
	depth := make([]int, len(tasks)) // from 1, while a task is on the path
	var path []visit
	push := func(task int) {
		path = append(path, visit{task: task})
		depth[task] = len(path)
	}
	for start := range tasks {
		if depth[start] == unseen {
			push(start)
		}
		for len(path) > 0 && !v.full() {
			top := &path[len(path)-1]
			after := tasks[top.task].After
			if top.next == len(after) {
				depth[top.task] = finished
				path = path[:len(path)-1]
				continue
			}
			awaited, inDocument := index[after[top.next]]
			top.next++
			switch {
			case !inDocument || awaited == top.task || depth[awaited] == finished:
			case depth[awaited] == unseen:
				push(awaited)
			default:
				v.cycle(tasks, path[depth[awaited]-1:])
			}
		}
	}
}

func (v *validator) cycle(tasks []Task, cycle []visit) {
	const maxShown = 6
	last := cycle[len(cycle)-1]
	ids := []string{quote(tasks[last.task].ID)}
	for _, on := range cycle[:min(len(cycle), maxShown)] {
		ids = append(ids, quote(tasks[on.task].ID))
	}
	if len(cycle) > maxShown {
		ids[maxShown] = "..."
		ids = append(ids, ids[0])
	}
	v.enterItem(last.task)
	v.enter("after")
	v.enterItem(last.next - 1)
	v.fail("these tasks wait for each other (%s): remove one link", strings.Join(ids, " after "))
	v.leave()
	v.leave()
	v.leave()
}
