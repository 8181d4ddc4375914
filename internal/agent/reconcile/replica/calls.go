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

func (k *Keeper) stepCalls(r *replica) {
	kind, want := Main, k.wanted(r)
	switch {
	case r.dropping || k.halted, r.main != nil && r.asOf < r.spec.Recheck:
		kind, want = Drop, Role{}
	case r.main != nil:
		kind = Change
	}
	if r.granted != want {
		k.revoke(r)
	}
	if call := r.helper; call != nil {
		if !call.Stopping && call.Kind != Drop && (kind == Drop || call.Role.Top() && call.Role != want) {
			call.Stopping = true
			k.act(Stop, call)
		}
		return
	}

	switch again := r.failed != nil && r.failed.Kind == kind && r.failed.Role == want; {
	case kind == Drop && r.main == nil, !k.vacant(r), again && !k.due(r.retry):
		return
	case kind == Change && r.failed == nil && k.inLine(r) && want.Top() == r.granted.Top():
		return
	case kind == Main:
		r.role, r.asOf = want, k.number
	case kind == Drop:
		r.main.Stopping = true
	case want.Top():
		r.main.Fence = want.Term
	}
	if want.Top() {
		r.granted = want
	}
	r.helper = k.start(r, kind, want, 0)
}

func (k *Keeper) revoke(r *replica) {
	if r.granted.Top() {
		r.granted = Role{}
		k.act(Revoke, &Run{Key: r.Key})
	}
}

func (k *Keeper) returned(r *replica, end End) {
	call := r.helper
	r.helper = nil
	if !end.OK {
		// A change may have been made in part, so another must follow whatever is wanted next.
		r.failed = call
		k.revoke(r)
		k.backOff(r)
		if !call.Stopping {
			k.fail(r, end.Reason)
		}
		return
	}
	r.failed, r.backoff = nil, 0
	k.fail(r, "")
	if r.main = nil; call.Kind != Drop {
		call.Up, call.Stopping = true, false
		r.main, r.role = call, call.Role
	}
}
