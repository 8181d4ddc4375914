package sim

import (
	"fmt"

	"github.com/billet-sched/billet/internal/protocol"
)

// This file checks that all the attempts of a document run one image, though its tag moves all the time.

func (a *agent) resolve(attempt protocol.Attempt) {
	digest := "sha256:" + string(manifestOf(fmt.Sprint(attempt.Key, a.now)))
	a.after(a.upTo(pick(a.world, 5*ms, 800*ms)), a.own(&a.node, func() {
		a.reconciler.Resolved(attempt.Key, digest)
		a.act()
	}))
}

func (w *world) checkImage(j *job, attempt protocol.Attempt) {
	if j.Image == "" {
		return
	}
	w.seen["starts in an image"]++
	if j.digest != "" && j.digest != attempt.ImageDigest && !w.rolledBack {
		w.failf("%s runs %s, and an earlier attempt of its document ran %s", attempt.Task, attempt.ImageDigest, j.digest)
	}
	j.digest = attempt.ImageDigest
}
