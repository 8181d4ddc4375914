package api

// Validate applies the rules of ReadSettings to s. The error is a Faults.
func (s Settings) Validate() error {
	v := validator{report: new(newReport(maxFaults))}
	v.settings(&s)
	return v.err()
}

func (v *validator) settings(s *Settings) {
	full := s.WithDefaults()
	v.check("planner", checkPlanner(full.Planner))
	v.names("administrators", s.Administrators, maxAdministrators, CheckClient)
	v.ratios("overcommit", &s.Overcommit, checkOvercommit)
	v.enter("topology")
	v.topology(full.Topology)
	v.leave()
	v.enter("groups")
	v.groups(s.Groups)
	v.leave()
	v.queues(&Queue{Queues: s.Queues}, 0)
	if grace := *full.Preemption.Grace; grace < 0 {
		v.enter("preemption")
		v.failField("grace", "%s is negative: omit grace for %s", grace, DefaultGrace)
		v.leave()
	}
	v.enter("rebalance")
	v.rebalance(full.Rebalance)
	v.leave()
}

func (v *validator) rebalance(r Rebalance) {
	const maxPreference = 1000
	v.check("strategy", checkChoice("strategy", r.Strategy, []Strategy{Search, Greedy}))
	v.between("evenness", *r.Evenness, 0, maxPreference)
	v.between("less_movement", *r.LessMovement, 0, maxPreference)
	// Written so that NaN fails.
	if t := *r.Tolerance; !(0 <= t && t <= 100) {
		v.failField("tolerance", "%v is out of range: use 0 to 100 percentage points", t)
	}
	if r.MaxMoves != nil {
		v.between("max_moves", *r.MaxMoves, 0, maxCount)
	}
	v.between("moves_per_host", r.MovesPerHost, 1, maxCount)
	v.between("moves_per_pool", r.MovesPerPool, 1, maxCount)
	if r.MoveTimeout < 0 {
		v.failField("move_timeout", "%s is negative: omit move_timeout for %s", r.MoveTimeout, DefaultMoveTimeout)
	}
}
