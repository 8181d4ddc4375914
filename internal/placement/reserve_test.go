package placement

import (
	"fmt"
	"slices"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestADryRunWithoutPackChangesNoLaterChoice(t *testing.T) {
	w := families[0].generate(1, 40)
	choices := func(dryRun bool) (made []string) {
		x := indexOf(w.hosts...)
		for _, task := range w.tasks {
			if task.Planner = api.Pack; dryRun {
				x.dryRun(func(take func(*Demand, Choice)) {
					d := x.Demand(task, History{Owner: "ann"}).WithoutPack()
					if choice, ok := x.Select(d); ok {
						take(d, choice)
					}
				})
			}
			if choice, ok := offerTo(x, task, api.Pack); ok {
				made = append(made, fmt.Sprint(choice.Host.ID(), choice.GPUs, choice.Why))
			}
		}
		return made
	}
	if plain := choices(false); len(plain) == 0 || !slices.Equal(plain, choices(true)) {
		t.Error("the choices differ")
	}
}
