package core

import (
	"fmt"

	"github.com/billet-sched/billet/pkg/api"
)

// misspelt lists the names that new tasks mean to stay off, and that are slips for names in the pool.
func (s *State) misspelt(tasks []api.Task) (faults api.Faults) {
	check := s.index.NewNameCheck()
	for i := range tasks {
		// A document that is sent again is accepted again, whichever hosts have come and gone.
		if t := &tasks[i]; t.Avoid == nil && len(t.Require) == 0 || s.TaskState(t.ID) != "" {
			continue
		}
		for _, fault := range check.Faults(&tasks[i]) {
			fault.Field = fmt.Sprintf("tasks[%d].%s", i, fault.Field)
			faults = append(faults, fault)
		}
	}
	return faults
}
