package agent

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
)

func TestCallersAreExcusedWhileNoWriterAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c callers
		var answers, asked, excused atomic.Bool
		writerAnswers := func(context.Context) bool {
			asked.Store(true)
			return answers.Load()
		}
		go c.excuse(t.Context(), writerAnswers, func() { excused.Store(true) })
		check := func(when string, wantAsked, wantExcused bool) {
			t.Helper()
			time.Sleep(protocol.CallerTimeout / 2)
			synctest.Wait()
			if asked, excused := asked.Swap(false), excused.Swap(false); asked != wantAsked || excused != wantExcused {
				t.Errorf("%s, asked is %v and excused %v", when, asked, excused)
			}
		}
		check("with no caller", false, false)
		c.heard.Store(true)
		check("with no writer", true, true)
		check("still with no writer", true, true)
		answers.Store(true)
		check("with a writer again", true, false)
		check("after that", false, false)
	})
}
