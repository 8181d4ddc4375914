package cli

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// transferProgress returns a function that shows long transfers, one after another, on a terminal. Elsewhere it is nil.
func (a *app) transferProgress(ctx context.Context) func(client.Transfer) {
	if !a.stderr.ShowsProgress() {
		return nil
	}
	var latest atomic.Pointer[client.Transfer]
	var stop func()
	return func(t client.Transfer) {
		latest.Store(&t)
		if stop == nil {
			stop = a.showProgress(ctx, func(context.Context) string { return transferText(*latest.Load()) })
		}
		if t.Ended {
			stop()
			stop = nil
		}
	}
}

func transferText(t client.Transfer) string {
	action := "fetching outputs"
	if t.Upload {
		action = "sending inputs"
	}
	if t.Total == 0 {
		return action
	}
	return fmt.Sprintf("%s: %s of %s", action, sizeText(t.Done), sizeText(t.Total))
}

func sizeText(bytes int64) string {
	if bytes < 1<<10 {
		return phrase.Counted(int(bytes), "byte")
	}
	return amount(api.Memory, api.Quantity(bytes))
}
