package output

import (
	"context"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// A wait shorter than firstDraw shows nothing.
	firstDraw   = 750 * time.Millisecond
	redrawEvery = 250 * time.Millisecond
	// Away from a terminal the gap between lines doubles, from the first to the longest.
	firstGap   = 5 * time.Second
	longestGap = 5 * time.Minute
	// The pause after a poll is at least minPause, and pauseFactor times what the poll took,
	// so that waiting for very many tasks stays a light load on the worker.
	minPause    = time.Second
	pauseFactor = 4
)

// A ProgressFunc describes the progress of a wait in one line. On an error it returns "",
// since the call that waits will report the same error.
type ProgressFunc func(context.Context) string

// ShowProgress shows the progress of a long wait until ctx ends: in the status line
// on a terminal, and otherwise in lines that get rarer.
func (s *Stream) ShowProgress(ctx context.Context, progress ProgressFunc) {
	if s.line == nil {
		s.logProgress(ctx, progress)
	} else {
		s.drawProgress(ctx, progress)
	}
}

func (s *Stream) logProgress(ctx context.Context, progress ProgressFunc) {
	began := time.Now()
	for gap := firstGap; wakeup.Sleep(ctx, gap); gap = min(2*gap, longestGap) {
		if text := progress(ctx); text != "" {
			s.Notef("%s", withElapsed(began, text))
		}
	}
}

func (s *Stream) drawProgress(ctx context.Context, progress ProgressFunc) {
	defer s.line.show("")
	began := time.Now()
	nextPoll := began
	var text string
	for delay := firstDraw; wakeup.Sleep(ctx, delay); delay = redrawEvery {
		if asked := time.Now(); !asked.Before(nextPoll) {
			text = progress(ctx)
			nextPoll = time.Now().Add(max(minPause, pauseFactor*time.Since(asked)))
		}
		if text == "" {
			s.line.show("")
		} else {
			s.line.show(withElapsed(began, text))
		}
	}
}

func withElapsed(began time.Time, text string) string {
	return fmt.Sprintf("[%s] %s", api.Duration(time.Since(began).Round(time.Second)), text)
}
