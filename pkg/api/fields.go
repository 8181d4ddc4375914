package api

import "strings"

var documentFields = []field[Document]{
	{"tasks", func(d *decoder, t tree, doc *Document) { doc.Tasks = decodeList(d, t, taskFields) }},
	{"services", func(d *decoder, t tree, doc *Document) { doc.Services = decodeList(d, t, serviceFields) }},
	{"hosts", forPlan(hostsRefused, func(d *decoder, t tree, doc *Document) { doc.Hosts = decodeList(d, t, hostFields) })},
	{"current", forPlan(currentRefused, readCurrent)},
	{"settings", forPlan(settingsRefused, readDocumentSettings)},
	{"traceparent", func(_ *decoder, t tree, doc *Document) { doc.Traceparent = keep(validTraceparent(t[0].text)) }},
}

var taskFields = []field[Task]{
	{"id", func(d *decoder, t tree, task *Task) { task.ID = d.id(t) }},
	{"command", func(d *decoder, t tree, task *Task) { task.Command = d.command(t) }},
	{"env", func(d *decoder, t tree, task *Task) { task.Env = d.env(t) }},
	{"context", func(d *decoder, t tree, task *Task) { task.Context = d.text(t) }},
	{"exclusivity", func(d *decoder, t tree, task *Task) { task.Exclusivity = Exclusivity(d.choice(t)) }},
	{"resources", func(d *decoder, t tree, task *Task) { task.Resources = d.resources(t) }},
	{"require", func(d *decoder, t tree, task *Task) { task.Require = d.selector(t) }},
	{"tags", func(d *decoder, t tree, task *Task) { task.Tags = d.texts(t) }},
	{"zone", func(d *decoder, t tree, task *Task) { task.Zone = d.text(t) }},
	{"pod", func(d *decoder, t tree, task *Task) { task.Pod = d.text(t) }},
	{"cluster", func(d *decoder, t tree, task *Task) { task.Cluster = d.text(t) }},
	{"avoid", func(d *decoder, t tree, task *Task) { task.Avoid = d.avoid(t) }},
	{"planner", func(d *decoder, t tree, task *Task) { task.Planner = Planner(d.choice(t)) }},
	{"queue", func(d *decoder, t tree, task *Task) { task.Queue = d.text(t) }},
	{"priority", func(d *decoder, t tree, task *Task) { task.Priority = d.integer(t) }},
	{"retries", func(d *decoder, t tree, task *Task) { task.Retries = d.integer(t) }},
	{"retry_delay", func(d *decoder, t tree, task *Task) { task.RetryDelay = new(d.duration(t)) }},
	{"lost_after", func(d *decoder, t tree, task *Task) { task.LostAfter = new(d.duration(t)) }},
	{"timeout", func(d *decoder, t tree, task *Task) { task.Timeout = d.duration(t) }},
	{"after", func(d *decoder, t tree, task *Task) { task.After = d.texts(t) }},
	{"after_failure", func(d *decoder, t tree, task *Task) { task.AfterFailure = d.boolean(t) }},
	{"count", func(d *decoder, t tree, task *Task) {
		task.Count = d.nonZero(t, "an array needs a task: use 1 or more, or remove the entry")
	}},
	{"gang", func(d *decoder, t tree, task *Task) {
		if task.Gang = d.text(t); task.Gang == "true" || task.Gang == "false" {
			d.fail(t, "write the gang's name, such as gang: train, on each of its entries")
		}
	}},
	{"preemptible", func(d *decoder, t tree, task *Task) { task.Preemptible = d.boolean(t) }},
}

var hostFields = []field[Host]{
	{"id", func(d *decoder, t tree, h *Host) { h.ID = d.text(t) }},
	{"zone", func(d *decoder, t tree, h *Host) { h.Zone = d.text(t) }},
	{"pod", func(d *decoder, t tree, h *Host) { h.Pod = d.text(t) }},
	{"cluster", func(d *decoder, t tree, h *Host) { h.Cluster = d.text(t) }},
	{"capacity", func(d *decoder, t tree, h *Host) { h.Capacity = d.resources(t) }},
	{"labels", func(d *decoder, t tree, h *Host) {
		h.Labels = decodeMap(d, t, "a map such as {gpu_model: T4}", readText)
	}},
	{"tags", func(d *decoder, t tree, h *Host) { h.Tags = d.texts(t) }},
	{"max_tasks", func(d *decoder, t tree, h *Host) {
		h.MaxTasks = d.nonZero(t, "0 is ambiguous: omit max_tasks for no limit, or use disabled: true for no tasks")
	}},
	{"memory_threshold", func(d *decoder, t tree, h *Host) {
		h.MemoryThreshold = d.nonZero(t, "0 is out of range: use 20 to 100")
	}},
	{"disabled", func(d *decoder, t tree, h *Host) { h.Disabled = d.boolean(t) }},
}

var requirementFields = []field[Requirement]{
	{"in", func(d *decoder, t tree, r *Requirement) { r.In = d.acceptable(t) }},
	{"not", func(d *decoder, t tree, r *Requirement) { r.Not = d.oneOrMore(t) }},
	{"exists", func(d *decoder, t tree, r *Requirement) { r.Exists = new(d.boolean(t)) }},
	{"gt", func(d *decoder, t tree, r *Requirement) { r.GT = d.number(t) }},
	{"gte", func(d *decoder, t tree, r *Requirement) { r.GTE = d.number(t) }},
	{"lt", func(d *decoder, t tree, r *Requirement) { r.LT = d.number(t) }},
	{"lte", func(d *decoder, t tree, r *Requirement) { r.LTE = d.number(t) }},
}

func isEmptyCollection(t tree) bool {
	return len(t) == 1 && (t[0].kind == kindList || t[0].kind == kindMap)
}

// forPlan wraps the reader of a field that a submission must leave out or empty.
func forPlan(refusal string, read func(*decoder, tree, *Document)) func(*decoder, tree, *Document) {
	return func(d *decoder, t tree, doc *Document) {
		if d.purpose == ForPlan {
			read(d, t, doc)
		} else if !isEmptyCollection(t) {
			d.fail(t, "%s", refusal)
		}
	}
}

func (d *decoder) command(t tree) []string {
	if t[0].kind == kindScalar {
		d.fail(t, `write a list of arguments, such as [echo, hello], or [sh, -c, "..."] to use a shell`)
		return nil
	}
	return share(d, d.commons.lists, t, (*decoder).texts)
}

// env keeps doubtful names out of its faults: {A=b}, {A:b} and {A: b,c} all
// make a key out of what was meant as a value.
func (d *decoder) env(t tree) (env map[string]string) {
	if !d.expect(t, kindMap, "a map such as {NAME: value}") || !d.within(t, t.count()/2, maxEntries) {
		return nil
	}
	for key, value := range d.entries(t) {
		name, ok := d.key(key)
		if !ok {
			continue
		}
		if isBlank(value) {
			d.add(key[0].position, `a variable has no value: write NAME: value, with "" for empty, and quotes around commas`)
			continue
		}
		d.enter(name)
		if _, twice := env[name]; twice {
			d.add(key[0].position, givenTwice)
		} else if env == nil {
			env = map[string]string{d.commons.keep(name): d.text(value)}
		} else {
			env[d.commons.keep(name)] = d.text(value)
		}
		d.leave()
	}
	return env
}

func readText(d *decoder, _ string, t tree) string { return d.text(t) }

func (d *decoder) duration(t tree) (read Duration) {
	if !d.expect(t, kindScalar, "a duration such as 30m") {
		return 0
	}
	if err := read.UnmarshalText([]byte(t[0].text)); err != nil {
		d.fail(t, "%v", err)
	}
	return read
}

func (d *decoder) selector(t tree) Selector {
	return decodeMap(d, t, "a map such as {gpu_model: [A10, T4]}", readRequirement)
}

func (d *decoder) resources(t tree) Resources { return share(d, d.commons.resources, t, readResources) }

func readResources(d *decoder, t tree) Resources {
	return decodeMap(d, t, "a map such as {cpu: 2, memory: 4Gi}", readAmount)
}

func readAmount(d *decoder, resource string, t tree) Quantity {
	if t[0].kind == kindNull && resource != "" && '0' <= resource[0] && resource[0] <= '9' {
		// YAML reads {cpu: 1,5} as a cpu of 1 and a resource named 5.
		d.fail(t, "a comma splits a number here: write a fraction with a point, as in 1.5")
		return 0
	}
	if !d.expect(t, kindScalar, "an amount") {
		return 0
	}
	q, err := ParseQuantity(resource, t[0].text)
	if err == nil {
		return q
	}
	// Under a name such as CPU, the amount is only wrong because the name is.
	if checkResourceName(resource) == nil {
		d.fail(t, "%v", err)
	}
	return 0
}

func readRequirement(d *decoder, _ string, t tree) Requirement {
	if t[0].kind != kindMap {
		if isBlank(t) {
			return Requirement{}
		}
		return Requirement{In: d.acceptable(t)}
	}
	r, before := new(Requirement), d.total
	decodeFields(d, t, r, requirementFields)
	if d.total > before {
		d.skipValidation()
	}
	return *r
}

// acceptable refuses an empty list, which in a Requirement would accept every value.
func (d *decoder) acceptable(t tree) []string {
	if t[0].kind == kindList && len(t) == 1 {
		d.fail(t, "an empty list accepts no value: list at least one")
	}
	return d.oneOrMore(t)
}

func (d *decoder) oneOrMore(t tree) []string {
	if t[0].kind == kindList {
		return d.texts(t)
	}
	return []string{d.text(t)}
}

// nonZero is for a field whose zero stands for absent in Go.
func (d *decoder) nonZero(t tree, remedy string) int {
	before := d.total
	n := d.integer(t)
	if n == 0 && d.total == before {
		d.fail(t, "%s", remedy)
	}
	return n
}

// validTraceparent returns "" for a malformed W3C traceparent, and cuts off
// what versions after 00 may add.
func validTraceparent(text string) string {
	const length = 55
	if len(text) > length && text[length] == '-' && text[:2] != "00" {
		text = text[:length]
	}
	if len(text) != length || text[:2] == "ff" {
		return ""
	}
	for i := range length {
		c := text[i]
		if dash := i == 2 || i == 35 || i == 52; dash != (c == '-') || !dash && (c < '0' || c > '9') && (c < 'a' || c > 'f') {
			return ""
		}
	}
	if trace, span := text[3:35], text[36:52]; strings.Trim(trace, "0") == "" || strings.Trim(span, "0") == "" {
		return ""
	}
	return text
}
