package schema

import "github.com/billet-sched/billet/pkg/api"

// maxCount bounds every count that has no limit of its own.
const maxCount = 1e9

const decimal = `([0-9]+\.?[0-9]*|\.[0-9]+)`

// text takes numbers and booleans too, since in [sleep, 10] the 10 is text.
func text() Schema { return Schema{Type: []string{"string", "number", "boolean"}} }

func word() Schema { return text().matching(`^\S+$`, "Use no white space.") }

func groupName() Schema {
	return text().matching(`^[^\s/]+$`, `Give the name alone, without white space or "/".`)
}

func plainName() Schema {
	return text().matching(`^[A-Za-z0-9][A-Za-z0-9._-]*$`, `Use ASCII letters, digits, "-", "_" and ".", with a letter or a digit first.`)
}

func hostID() Schema {
	return text().matching(`^[A-Za-z0-9._-]+$`, `Use ASCII letters, digits, "-", "_" and ".".`)
}

func duration() Schema {
	return Schema{Type: "string"}.matching(`^(`+decimal+` ?(h|m|s|ms|us|µs|ns) ?)+$`, "Write a time with its unit, such as 90s or 1h30m.")
}

func command() Schema {
	s := filledListOf(text())
	s.Remedy = `Write a list of arguments, such as [echo, hello], or [sh, -c, "..."] to use a shell.`
	return s
}

func env() Schema {
	s := mapOf(text())
	s.Names = new(Schema{}.matching(`^[A-Za-z_][A-Za-z0-9_]*$`, `Use ASCII letters, digits and "_", with no digit first.`))
	s.Refused = map[string]bool{`^(BILLET_.*|CUDA_VISIBLE_DEVICES|TRACEPARENT)$`: false}
	return s
}

func resources() Schema {
	thousandths := Schema{Type: []string{"number", "string"}, Minimum: new(0.0)}.matching(`^`+decimal+` ?m?$`, "Write a number such as 2, 0.5 or 500m.")
	whole := Schema{Type: []string{"integer", "string"}, Minimum: new(0.0)}.
		matching(`^`+decimal+` ?(k|[KMGTP]i?)?B?$`, "Write a number such as 512, 512Mi or 4G. Units are case-sensitive.")
	s := mapOf(whole.about("Whole units of a resource that hosts declare."))
	s.Properties = fields{
		api.CPU:    thousandths.about("Cores, such as 2 or 500m."),
		api.Memory: whole.about("Bytes, such as 512Mi or 4G."),
		api.GPU:    thousandths.about("Whole devices or, for a task, a share of one below 1."),
	}
	// These would otherwise pass as resources of the user's own.
	s.Refused = map[string]bool{`^(CPU|cpus|cores?|vcpus?|GPU|gpus|nvidia\.com/gpu|Memory|mem|ram)$`: false}
	return s
}

func oneOrMore(item Schema) Schema { return Schema{AnyOf: []Schema{item, filledListOf(item)}} }

func requirements() Schema {
	bound := Schema{Type: "number"}
	clauses := object(fields{
		"in":     oneOrMore(text()).about("The label is this value, or one in this list."),
		"not":    oneOrMore(text()).about("The label is absent, or is not this value or any in this list."),
		"exists": boolean().about("The label is present, or absent."),
		"gt":     bound.about("The label is a number above this."),
		"gte":    bound.about("The label is a number of at least this."),
		"lt":     bound.about("The label is a number below this."),
		"lte":    bound.about("The label is a number of at most this."),
	})
	clauses.MinProperties = 1
	return mapOf(Schema{AnyOf: append(oneOrMore(text()).AnyOf, clauses)})
}
