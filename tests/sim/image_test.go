package sim

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/protocol"
)

// This file checks that all the attempts of a document, and all the replicas of a service, run one image, though its tag moves all the time.

func (a *agent) resolve(attempt protocol.Attempt) {
	digest := "sha256:" + string(manifestOf(fmt.Sprint(attempt.Key, a.now)))
	a.after(a.upTo(pick(a.world, 5*ms, 800*ms, 6*time.Second)), a.own(&a.node, func() {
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

func (a *agent) fetch(of protocol.Replica) {
	digest := "sha256:" + string(manifestOf(fmt.Sprint(of.Key, a.now)))
	a.after(a.upTo(800*ms), a.own(&a.node, func() {
		if of.ImageDigest == "" {
			a.reconciler.Replicas.Resolved(a.now, of.Key, of.Version, digest)
		} else {
			a.reconciler.Replicas.Fetched(a.now, of.Key, of.Version, replica.End{OK: true})
		}
		a.act()
	}))
}

func (w *world) checkReplicaImage(of protocol.Replica) {
	if of.Image == "" {
		return
	}
	w.seen["replica starts in an image"]++
	if of.ImageDigest == "" || w.service.digest != "" && w.service.digest != of.ImageDigest && !w.rolledBack {
		w.failf("replica %s runs image %q, and an earlier one ran %s", of.Key, of.ImageDigest, w.service.digest)
	}
	w.service.digest = of.ImageDigest
}
