package replica

import "github.com/billet-sched/billet/internal/protocol"

// fetch is the state of the latest Fetch of a replica's inputs and image.
type fetch struct {
	version          int
	pending, fetched bool
	progress         string
	// resolved is what the image's tag stands for. It is reported until the pool gives a digest.
	resolved string
}

// hasInputs reports whether the host has the inputs and the image of a replica's version, and has them fetched if not.
func (rc *Reconciler) hasInputs(r *replica) bool {
	if r.fetch.version != r.spec.Version {
		r.fetch = fetch{version: r.spec.Version}
	}
	if len(r.spec.Inputs) == 0 && r.spec.Image == "" || r.fetch.fetched {
		return true
	}
	awaitsDigest := r.fetch.resolved != "" && r.spec.ImageDigest == ""
	if !r.fetch.pending && !awaitsDigest && rc.due(r.retry) {
		r.fetch.pending = true
		rc.effects.Actions = append(rc.effects.Actions, Action{Op: Fetch, Replica: *r.spec})
	}
	return false
}

// followRollback forgets a Fetch whose image the pool no longer gives that version, since its store has gone
// back in time. If only the digest is lost, the host offers it again, so that all replicas keep one image.
func (r *replica) followRollback(next protocol.Replica) {
	switch last := r.spec; {
	case last == nil:
	case last.Image != next.Image:
		r.fetch = fetch{}
	case last.Version != next.Version || last.ImageDigest == "" || last.ImageDigest == next.ImageDigest:
	default:
		r.fetch = fetch{version: next.Version, resolved: last.ImageDigest}
	}
}

// awaitsInputs reports whether a process of an earlier version is to run on, since the inputs of the next are not here yet.
func (rc *Reconciler) awaitsInputs(r *replica) bool {
	if r.main.Version == r.spec.Version || rc.hasInputs(r) {
		return false
	}
	// Its hook is no longer known, so only a stop can take it out of its role.
	return r.main.Role == rc.wanted(r)
}

// Fetching gives a replica the progress of its inputs as its reason, until it is called with "".
func (rc *Reconciler) Fetching(key, progress string) {
	if r := rc.byKey[key]; r != nil {
		r.fetch.progress = progress
	}
}

// Resolved ends a Fetch that had no digest, with what the image's tag stands for.
// Another Fetch follows once an order gives the pool's digest.
func (rc *Reconciler) Resolved(now Time, key string, version int, digest string) {
	rc.now = now
	if r := rc.byKey[key]; r != nil && r.fetch.version == version && r.fetch.pending {
		r.fetch = fetch{version: version, resolved: digest}
	}
}

// Fetched takes the end of a Fetch.
func (rc *Reconciler) Fetched(now Time, key string, version int, end End) {
	rc.now = now
	r := rc.byKey[key]
	if r == nil || r.fetch.version != version || !r.fetch.pending {
		return
	}
	r.fetch = fetch{version: version, fetched: end.OK}
	switch {
	case end.OK:
	case end.HostFault && r.fresh:
		rc.decline(r, end.Reason)
	case end.HostFault:
		r.note = end.Reason
		rc.backOff(r)
	default:
		rc.setFailure(r, end.Reason)
		rc.backOff(r)
	}
}
