package api

import (
	"strconv"
	"strings"
)

var serviceFields = []field[Service]{
	{"name", func(d *decoder, t tree, s *Service) { s.Name = d.text(t) }},
	{"partitions", func(d *decoder, t tree, s *Service) {
		s.Partitions = d.nonZero(t, `a service needs a partition: use 1 or more, or stop it with "billet delete"`)
	}},
	{"roles", func(d *decoder, t tree, s *Service) {
		s.Roles = decodeItems(d, t, roleFields, Role{Count: 1}, maxRoles)
	}},
	{"replicas", func(d *decoder, t tree, s *Service) {
		s.Replicas = d.nonZero(t, `a service needs a replica: use 1 or more, or stop it with "billet delete"`)
	}},
	{"resources", func(d *decoder, t tree, s *Service) { s.Resources = d.resources(t) }},
	{"partition_resources", func(d *decoder, t tree, s *Service) {
		s.PartitionResources = byPartition(d, t, "a map such as {3: {memory: 8Gi}}", (*decoder).resources)
	}},
	{"require", func(d *decoder, t tree, s *Service) { s.Require = d.selector(t) }},
	{"tags", func(d *decoder, t tree, s *Service) { s.Tags = d.texts(t) }},
	{"spread", readSpread},
	{"max_per_host", func(d *decoder, t tree, s *Service) {
		s.MaxPerHost = d.nonZero(t, "0 is ambiguous: omit max_per_host for no limit")
	}},
	{"barred", func(d *decoder, t tree, s *Service) {
		s.Barred = byPartition(d, t, "a map such as {3: [h1, h2]}", (*decoder).oneOrMore)
	}},
	{"command", func(d *decoder, t tree, s *Service) { s.Command = d.command(t) }},
	{"env", func(d *decoder, t tree, s *Service) { s.Env = d.env(t) }},
	{"ready", func(d *decoder, t tree, s *Service) { s.Ready = d.command(t) }},
	{"on_role_change", func(d *decoder, t tree, s *Service) { s.OnRoleChange = d.command(t) }},
	{"delay", func(d *decoder, t tree, s *Service) { s.Delay = d.duration(t) }},
	{"min_live", func(d *decoder, t tree, s *Service) { s.MinLive = d.integer(t) }},
	{"on_total_loss", func(d *decoder, t tree, s *Service) { s.OnTotalLoss = TotalLossPolicy(d.choice(t)) }},
	{"rollout", func(d *decoder, t tree, s *Service) {
		s.Rollout = d.nonZero(t, "0 would never update a replica: use 1 or more")
	}},
}

var roleFields = []field[Role]{
	{"name", func(d *decoder, t tree, r *Role) { r.Name = d.text(t) }},
	{"count", func(d *decoder, t tree, r *Role) { r.Count = d.integer(t) }},
}

var replicaFields = []field[Replica]{
	{"service", func(d *decoder, t tree, r *Replica) { r.Service = d.text(t) }},
	{"partition", func(d *decoder, t tree, r *Replica) { r.Partition = d.integer(t) }},
	{"role", func(d *decoder, t tree, r *Replica) { r.Role = d.text(t) }},
	{"host", func(d *decoder, t tree, r *Replica) { r.Host = d.text(t) }},
}

func readCurrent(d *decoder, t tree, doc *Document) {
	doc.Current = decodeItems(d, t, replicaFields, Replica{}, maxReplicas)
}

// readSpread keeps the case of a label's name.
func readSpread(d *decoder, t tree, s *Service) {
	if t[0].kind == kindMap || t[0].kind == kindList {
		d.fail(t, "expected one fault domain, found %s: %s", t.describe(), spreadForms)
		return
	}
	form, label, colon := strings.Cut(d.text(t), ":")
	if form = strings.ToLower(strings.TrimSpace(form)); colon {
		form += ":" + strings.TrimSpace(label)
	}
	s.Spread = Spread(form)
}

// byPartition reads a map whose keys are partitions' numbers. A null is an empty entry.
func byPartition[V any](d *decoder, t tree, wanted string, read func(*decoder, tree) V) map[int]V {
	if !d.expect(t, kindMap, wanted) || len(t) == 1 || !d.within(t, t.count()/2, maxPartitions) {
		return nil
	}
	m := map[int]V{}
	for key, value := range d.entries(t) {
		name, ok := d.key(key)
		if !ok {
			continue
		}
		p, err := strconv.Atoi(name)
		if err != nil {
			d.add(key[0].position, "%s is not a partition's number: write %s", quote(name), wanted)
			continue
		}
		d.enter(strconv.Itoa(p))
		if empty, twice := m[p]; twice {
			d.add(key[0].position, givenTwice)
		} else if value[0].kind == kindNull {
			m[p] = empty
		} else {
			m[p] = read(d, value)
		}
		d.leave()
	}
	return m
}
