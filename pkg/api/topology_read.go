package api

import (
	"strconv"
	"strings"
)

// Bounds on the settings.
const (
	maxAdministrators = 256
	maxGroups         = 1000
	// minThreshold is the step in which thresholds count.
	minThreshold  = 1e-6
	minOvercommit = 0.01
	maxOvercommit = 100
)

// maxAvoided bounds the names in a task's avoid, which each host is tested against.
const maxAvoided = 256

const tooManyNames = "%d items are too many: list at most %d"

var avoidFields = []field[Avoid]{
	{"zones", func(d *decoder, t tree, a *Avoid) { a.Zones = d.texts(t) }},
	{"pods", func(d *decoder, t tree, a *Avoid) { a.Pods = d.texts(t) }},
	{"clusters", func(d *decoder, t tree, a *Avoid) { a.Clusters = d.texts(t) }},
	{"hosts", func(d *decoder, t tree, a *Avoid) { a.Hosts = d.texts(t) }},
}

func (d *decoder) avoid(t tree) *Avoid {
	if !d.expect(t, kindMap, "a map such as {hosts: [h1], pods: [p2]}") {
		return nil
	}
	a := new(Avoid)
	decodeFields(d, t, a, avoidFields)
	return a
}

var topologyFields = []field[Topology]{
	{"order_by", func(d *decoder, t tree, o *Topology) { o.OrderBy = d.choice(t) }},
	{"pods_first", func(d *decoder, t tree, o *Topology) { o.PodsFirst = d.boolean(t) }},
	{"host_order", func(d *decoder, t tree, o *Topology) { o.HostOrder = HostOrder(d.choice(t)) }},
	{"thresholds", func(d *decoder, t tree, o *Topology) { o.Thresholds = d.thresholds(t) }},
	{"retries_skip_thresholds", func(d *decoder, t tree, o *Topology) { o.RetriesSkipThresholds = d.boolean(t) }},
	{"dispersion", func(d *decoder, t tree, o *Topology) { o.Dispersion = d.factor(t) }},
	// The list is never nil, which JSON and MessagePack would write as absent.
	{"scarce_tags", func(d *decoder, t tree, o *Topology) { o.ScarceTags = new(append([]string{}, d.texts(t)...)) }},
}

var groupFields = []field[Group]{
	{"zone", func(d *decoder, t tree, g *Group) { g.Zone = d.text(t) }},
	{"pod", func(d *decoder, t tree, g *Group) { g.Pod = d.text(t) }},
	{"cluster", func(d *decoder, t tree, g *Group) { g.Cluster = d.text(t) }},
	{"disabled", func(d *decoder, t tree, g *Group) { g.Disabled = d.boolean(t) }},
	{"thresholds", func(d *decoder, t tree, g *Group) { g.Thresholds = new(d.thresholds(t)) }},
	{"overcommit", func(d *decoder, t tree, g *Group) { g.Overcommit = new(d.overcommit(t)) }},
}

func (d *decoder) thresholds(t tree) Ratios {
	return d.ratios(t, "a map such as {cpu: 0.85, memory: 0.9}", "0 would admit no task: omit this to inherit, or set disabled: true on a group")
}

func (d *decoder) overcommit(t tree) Ratios {
	return d.ratios(t, "a map such as {cpu: 2, memory: 1}", "0 would leave no capacity: use 1 for no overcommit, or omit this to inherit")
}

// ratioFields refuses a zero, which in Go stands for inherited.
func ratioFields(ifZero string) []field[Ratios] {
	read := func(d *decoder, t tree) float64 {
		n := d.factor(t)
		if n == nil {
			return 0
		}
		if *n == 0 {
			d.fail(t, "%s", ifZero)
		}
		return *n
	}
	return []field[Ratios]{
		{CPU, func(d *decoder, t tree, r *Ratios) { r.CPU = read(d, t) }},
		{Memory, func(d *decoder, t tree, r *Ratios) { r.Memory = read(d, t) }},
	}
}

func (d *decoder) ratios(t tree, wanted, ifZero string) (r Ratios) {
	if !d.expect(t, kindMap, wanted) {
		return r
	}
	for key := range t.pairs() {
		// Left to decodeFields, this would be taken for a slip for cpu.
		if key[0].text == GPU {
			d.fail(key, "only cpu and memory can be set here: remove gpu")
			return r
		}
	}
	decodeFields(d, t, &r, ratioFields(ifZero))
	return r
}

// factor is number for a field that people think of in percent.
func (d *decoder) factor(t tree) *float64 {
	if text, percent := strings.CutSuffix(strings.TrimSpace(t[0].text), "%"); percent && t[0].kind == kindScalar {
		if n, ok := parseFinite(strings.TrimSpace(text)); ok {
			d.fail(t, "%s: write a plain number, here %s", quote(t[0].text), fromPercent(n))
			return nil
		}
	}
	return d.number(t)
}

func fromPercent(n float64) string { return strconv.FormatFloat(n/100, 'g', 12, 64) }
