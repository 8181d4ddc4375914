package api

var settingsFields = []field[Settings]{
	{"planner", func(d *decoder, t tree, s *Settings) { s.Planner = Planner(d.choice(t)) }},
	{"administrators", func(d *decoder, t tree, s *Settings) { s.Administrators = d.texts(t) }},
	{"overcommit", func(d *decoder, t tree, s *Settings) { s.Overcommit = d.overcommit(t) }},
	{"topology", func(d *decoder, t tree, s *Settings) { decodeFields(d, t, &s.Topology, topologyFields) }},
	{"groups", func(d *decoder, t tree, s *Settings) { s.Groups = decodeItems(d, t, groupFields, Group{}, maxGroups) }},
	{"queues", func(d *decoder, t tree, s *Settings) { s.Queues = d.queues(t) }},
	{"preemption", func(d *decoder, t tree, s *Settings) {
		if d.expect(t, kindMap, "a map such as {enabled: true, grace: 15s}") {
			decodeFields(d, t, &s.Preemption, preemptionFields)
		}
	}},
	{"rebalance", func(d *decoder, t tree, s *Settings) { decodeFields(d, t, &s.Rebalance, rebalanceFields) }},
}

const stopsMoves = "0 would stop every move: use 1 or more, or max_moves: 0 for no moves that only balance"

var rebalanceFields = []field[Rebalance]{
	{"strategy", func(d *decoder, t tree, r *Rebalance) { r.Strategy = Strategy(d.choice(t)) }},
	{"evenness", func(d *decoder, t tree, r *Rebalance) { r.Evenness = new(d.integer(t)) }},
	{"less_movement", func(d *decoder, t tree, r *Rebalance) { r.LessMovement = new(d.integer(t)) }},
	{"tolerance", func(d *decoder, t tree, r *Rebalance) { r.Tolerance = d.number(t) }},
	{"max_moves", func(d *decoder, t tree, r *Rebalance) { r.MaxMoves = new(d.integer(t)) }},
	{"moves_per_host", func(d *decoder, t tree, r *Rebalance) { r.MovesPerHost = d.nonZero(t, stopsMoves) }},
	{"moves_per_pool", func(d *decoder, t tree, r *Rebalance) { r.MovesPerPool = d.nonZero(t, stopsMoves) }},
	{"move_timeout", func(d *decoder, t tree, r *Rebalance) {
		before := d.total
		if r.MoveTimeout = d.duration(t); r.MoveTimeout == 0 && d.total == before {
			d.fail(t, "no replica gets ready in no time: omit move_timeout for %s", DefaultMoveTimeout)
		}
	}},
}

func readDocumentSettings(d *decoder, t tree, doc *Document) {
	doc.Settings = new(Settings)
	decodeFields(d, t, doc.Settings, settingsFields)
}

// ReadSettings reads and validates a YAML or JSON file whose top level is the
// settings. An empty file means every default. The name is as for ReadDocument,
// and the error is a Faults.
func ReadSettings(name string, data []byte) (Settings, error) {
	b := &builder{limit: maxValues}
	if err := parseFile(b, name, data); err != nil || len(b.nodes) == 0 || b.nodes[0].kind == kindNull {
		return Settings{}, inFile(name, err)
	}
	d := &decoder{report: newReport(maxFaults)}
	var s Settings
	decodeFields(d, b.nodes, &s, settingsFields)
	if !d.full() {
		v := d.validator(b.nodes)
		v.settings(&s)
		v.runnableQueues(s.Queues)
	}
	if err := d.err(); err != nil {
		return Settings{}, inFile(name, err)
	}
	return s, nil
}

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
