package api

import "strings"

const (
	maxQueues     = 1000
	maxQueueDepth = 8
	maxSubmitters = 1000
)

// queueFields is a function because a queue has queues.
func queueFields() []field[Queue] {
	return []field[Queue]{
		{"name", func(d *decoder, t tree, q *Queue) { q.Name = d.text(t) }},
		{"percent", func(d *decoder, t tree, q *Queue) { q.Percent = d.percent(t, "") }},
		{"guarantee", func(d *decoder, t tree, q *Queue) { q.Guarantee = d.amounts(t, "percent") }},
		{"max_percent", func(d *decoder, t tree, q *Queue) { q.MaxPercent = d.percent(t, admitsNothing) }},
		{"max", func(d *decoder, t tree, q *Queue) { q.Max = d.amounts(t, "max_percent") }},
		{"owner_max_percent", func(d *decoder, t tree, q *Queue) { q.OwnerMaxPercent = d.percent(t, admitsNothing) }},
		{"owner_max", func(d *decoder, t tree, q *Queue) { q.OwnerMax = d.amounts(t, "owner_max_percent") }},
		{"priority", func(d *decoder, t tree, q *Queue) { q.Priority = d.integer(t) }},
		{"submitters", func(d *decoder, t tree, q *Queue) {
			if q.Submitters = d.texts(t); t[0].kind == kindList && len(t) == 1 {
				d.fail(t, "an empty list is ambiguous: omit submitters for anyone, or set stopped: true for nobody")
			}
		}},
		{"stopped", func(d *decoder, t tree, q *Queue) { q.Stopped = d.boolean(t) }},
		{"queues", func(d *decoder, t tree, q *Queue) { q.Queues = d.queues(t) }},
	}
}

const admitsNothing = "0 would admit no task: omit this for no limit, or set stopped: true"

func (d *decoder) queues(t tree) []Queue { return decodeItems(d, t, queueFields(), Queue{}, maxQueues) }

// percent reads 60 or 60%. ifZero is the fault for a zero, if that is one.
func (d *decoder) percent(t tree, ifZero string) float64 {
	if !d.expect(t, kindScalar, "a percentage such as 60") {
		return 0
	}
	n, ok := parseFinite(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(t[0].text), "%")))
	switch {
	case !ok:
		d.fail(t, "%s: write a percentage such as 60", quote(t[0].text))
	case n == 0 && ifZero != "":
		d.fail(t, "%s", ifZero)
	}
	return n
}

// amounts is resources for a field that has a twin in percent.
func (d *decoder) amounts(t tree, twin string) Resources {
	if t[0].kind == kindScalar {
		d.fail(t, "write amounts such as {cpu: 64, gpu: 8}, or use %s for a percentage", twin)
		return nil
	}
	return d.resources(t)
}

var preemptionFields = []field[Preemption]{
	{"enabled", func(d *decoder, t tree, p *Preemption) { p.Enabled = d.boolean(t) }},
	{"grace", func(d *decoder, t tree, p *Preemption) { p.Grace = new(d.duration(t)) }},
}
