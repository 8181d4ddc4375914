package replica

// fetch is the state of the latest Fetch of a replica's inputs and image.
type fetch struct {
	version          int
	pending, fetched bool
	progress         string
	// resolved is what the image's tag stands for, while the replica waits for the pool's digest.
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
	if r.spec.ImageDigest != "" {
		r.fetch.resolved = ""
	}
	if !r.fetch.pending && r.fetch.resolved == "" && rc.due(r.retry) {
		r.fetch.pending = true
		rc.effects.Actions = append(rc.effects.Actions, Action{Op: Fetch, Replica: *r.spec})
	}
	return false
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
