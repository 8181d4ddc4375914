package replica

// calls is the state of a replica that lives in the caller's program. Nothing
// there can be killed, so a call that fails is made again.
type calls struct {
	// granted is the top role that the last call gave, until it is revoked.
	granted Role
	// failed is the last call, if it returned an error. The back-off is for that
	// call alone, so that it never delays a withdrawal.
	failed *Run
}

func (rc *Reconciler) stepCalls(r *replica) {
	kind := Main
	want := rc.wanted(r)
	switch {
	case r.dropping || rc.halted, r.main != nil && r.asOf < r.spec.Recheck:
		kind = Drop
		want = Role{}
	case r.main != nil:
		kind = Change
	}
	if r.granted != want {
		rc.revoke(r)
	}
	if call := r.helper; call != nil {
		outdated := kind == Drop || call.Role.Top() && call.Role != want
		if outdated && !call.Stopping && call.Kind != Drop {
			call.Stopping = true
			rc.emit(Stop, call)
		}
		return
	}

	again := r.failed != nil && r.failed.Kind == kind && r.failed.Role == want
	switch {
	case kind == Drop && r.main == nil, !rc.slotIsFree(r), again && !rc.due(r.retry):
		return
	case kind == Change && r.failed == nil && rc.hasWantedRole(r) && want.Top() == r.granted.Top():
		return
	case kind == Main:
		r.role = want
		r.asOf = rc.number
	case kind == Drop:
		r.main.Stopping = true
	case want.Top():
		r.main.Fence = want.Term
	}
	if want.Top() {
		r.granted = want
	}
	r.helper = rc.start(r, kind, want, 0)
}

func (rc *Reconciler) revoke(r *replica) {
	if r.granted.Top() {
		r.granted = Role{}
		rc.emit(Revoke, &Run{Key: r.Key})
	}
}

func (rc *Reconciler) callEnded(r *replica, end End) {
	call := r.helper
	r.helper = nil
	if !end.OK {
		// A change may have been made in part, so another must follow whatever is wanted next.
		r.failed = call
		rc.revoke(r)
		rc.backOff(r)
		if !call.Stopping {
			rc.setFailure(r, end.Reason)
		}
		return
	}
	r.failed = nil
	r.backoff = 0
	rc.setFailure(r, "")
	r.main = nil
	if call.Kind != Drop {
		call.Up = true
		call.Stopping = false
		r.main = call
		r.role = call.Role
	}
}
