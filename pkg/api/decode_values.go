package api

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// copyText copies text out of the input. A substring would keep the whole message in memory for as long as its task.
func copyText(text string) string {
	if i := slices.Index(knownResources, text); i >= 0 {
		return knownResources[i]
	}
	return strings.Clone(text)
}

func (d *decoder) text(t tree) string {
	switch {
	case isText(t):
		return d.interned.text(t[0].text)
	case isBlank(t):
		d.fail(t, `expected text, found nothing: write "" for empty text`)
	case t[0].kind == kindOther:
		d.fail(t, "expected text, found %s", t.describe())
	default:
		d.fail(t, `expected text, found %s: quote text that has brackets, braces or ": "`, t.describe())
	}
	return ""
}

// id reads text that is likely to be unique, and so is not interned.
func (d *decoder) id(t tree) string {
	if isText(t) {
		return strings.Clone(t[0].text)
	}
	return d.text(t)
}

// choice reads one of a fixed set of lower-case words.
func (d *decoder) choice(t tree) string { return strings.ToLower(strings.TrimSpace(d.text(t))) }

func (d *decoder) texts(t tree) []string {
	if !d.expect(t, kindList, "a list such as [a, b]") || len(t) == 1 {
		return nil
	}
	n := t.count()
	if !d.within(t, n, maxItems) {
		return nil
	}
	texts := make([]string, n)
	for i, item := range t.children() {
		if d.full() {
			break
		}
		d.enterItem(i)
		texts[i] = d.text(item)
		d.leave()
	}
	return texts
}

func (d *decoder) integer(t tree) int {
	if !d.expect(t, kindScalar, "a whole number") {
		return 0
	}
	n, ok := parseExact(strings.TrimSpace(t[0].text), 1)
	if ok && n == Quantity(int(n)) {
		return int(n)
	}
	if f, _ := parseFinite(t[0].text); math.Abs(f) > maxCount {
		d.fail(t, "%s is out of range: no field goes beyond %d", quote(t[0].text), maxCount)
	} else {
		d.fail(t, "%s: write a whole number, such as 2", quote(t[0].text))
	}
	return 0
}

func (d *decoder) number(t tree) float64 {
	if !d.expect(t, kindScalar, "a number") {
		return 0
	}
	n, ok := parseFinite(strings.TrimSpace(t[0].text))
	if !ok {
		d.fail(t, "%s: write a plain number, such as 16 or 7.5", quote(t[0].text))
		return 0
	}
	return n
}

func (d *decoder) boolean(t tree) bool {
	if !d.expect(t, kindScalar, "true or false") {
		return false
	}
	switch d.choice(t) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		d.fail(t, "%s: write true or false", quote(t[0].text))
	}
	return false
}

func isEmptyCollection(t tree) bool {
	return len(t) == 1 && (t[0].kind == kindList || t[0].kind == kindMap)
}

func (d *decoder) command(t tree) []string {
	if t[0].kind == kindScalar {
		d.fail(t, `write a list of arguments, such as [echo, hello], or [sh, -c, "..."] to use a shell`)
		return nil
	}
	return readInterned(d, d.interned.lists, t, (*decoder).texts)
}

// env reads variables. A name without a value is left out of its fault, because it may be
// a secret: YAML reads {A=b}, {A:b} and the c of {A: b,c} as names.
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
		if env == nil {
			env = map[string]string{}
		}
		if _, twice := env[name]; twice {
			d.add(key[0].position, givenTwice)
		} else {
			env[d.interned.text(name)] = d.text(value)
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

func (d *decoder) resources(t tree) Resources {
	return readInterned(d, d.interned.resources, t, readResources)
}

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
	// Under a wrong name such as CPU, the validator reports the name instead.
	if checkResourceName(resource) == nil {
		d.fail(t, "%v", err)
	}
	return 0
}

// acceptable reads Requirement.In. It refuses an empty list, which in Go would accept every value.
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

// requirement reads one value, a list of values, or a map of clauses.
func (d *decoder) requirement(t tree, clauses *fields) Requirement {
	if isBlank(t) {
		return Requirement{}
	}
	if t[0].kind != kindMap {
		return Requirement{In: d.acceptable(t)}
	}
	var r Requirement
	before := d.total
	clauses.read(d, t, valueAt(&r))
	if d.total > before {
		d.skipValidation()
	}
	return r
}

// validTraceparent returns "" for a malformed W3C traceparent, and cuts off what versions
// after 00 may add.
//
// OpenTelemetry's parser, propagation.TraceContext, takes other inputs than documents always
// have: it drops version 00 with an unknown flag, such as -09, and keeps one that ends in a dash.
func validTraceparent(text string) string {
	const length = len("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	if len(text) > length && text[length] == '-' && text[:2] != "00" {
		text = text[:length]
	}
	if len(text) != length || text[2] != '-' || text[35] != '-' || text[52] != '-' {
		return ""
	}
	version := text[:2]
	trace := text[3:35]
	span := text[36:52]
	flags := text[53:]
	for _, part := range [...]string{version, trace, span, flags} {
		if strings.Trim(part, "0123456789abcdef") != "" {
			return ""
		}
	}
	if version == "ff" || strings.Trim(trace, "0") == "" || strings.Trim(span, "0") == "" {
		return ""
	}
	return text
}

// readSpread lower-cases a fault domain, but keeps the case of a label's name.
func readSpread(d *decoder, t tree) Spread {
	if t[0].kind == kindMap || t[0].kind == kindList {
		d.fail(t, "expected one fault domain, found %s: %s", t.describe(), spreadForms)
		return ""
	}
	form, label, hasLabel := strings.Cut(d.text(t), ":")
	form = strings.ToLower(strings.TrimSpace(form))
	if hasLabel {
		form += ":" + strings.TrimSpace(label)
	}
	return Spread(form)
}

func byPartition[V any](wanted string, read func(*decoder, tree) V) readFunc {
	return reads(func(d *decoder, t tree) map[int]V { return decodePartitionMap(d, t, wanted, read) })
}

// decodePartitionMap reads a map whose keys are partitions' numbers. A null is an empty entry.
func decodePartitionMap[V any](d *decoder, t tree, wanted string, read func(*decoder, tree) V) map[int]V {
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
