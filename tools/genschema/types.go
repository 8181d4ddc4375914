package main

import (
	"reflect"

	"github.com/invopop/jsonschema"

	"github.com/billet-sched/billet/pkg/api"
)

const (
	decimal = `([0-9]+\.?[0-9]*|\.[0-9]+)`
	// partitionNumber is also the library's pattern for the keys of a map[int].
	partitionNumber = `^[0-9]+$`
)

// schemaOfType describes the types that a document writes differently from Go. For
// any other it returns nil, and the library reflects it.
func schemaOfType(t reflect.Type) *schema {
	switch reflect.Zero(t).Interface().(type) {
	case string:
		return text()
	case api.Duration:
		return matching(&schema{Type: "string"}, `^(`+decimal+` ?(h|m|s|ms|us|µs|ns) ?)+$`,
			"Write a time with its unit, such as 90s or 1h30m.")
	case api.Resources:
		return &schema{Ref: "#/$defs/Resources"}
	case api.Ratios:
		return ratios()
	case api.Exclusivity:
		return oneOf(api.Shared, api.ContextExclusive, api.Exclusive)
	case api.Planner:
		return oneOf(api.Planners()...)
	case api.HostOrder:
		return oneOf(api.InTurn, api.ByID, api.MostFree, api.FewestOwn)
	case api.Strategy:
		return oneOf(api.Search, api.Greedy)
	case api.TotalLossPolicy:
		return oneOf(api.WaitForCopy, api.ReplaceCopies)
	case api.Spread:
		return &schema{AnyOf: []*schema{
			oneOf(api.SpreadHost, api.SpreadZone, api.SpreadPod, api.SpreadCluster),
			matching(&schema{Type: "string"}, `^label:\S+$`, "Use host, zone, pod, cluster, or label:NAME."),
		}}
	}
	return nil
}

// text takes numbers and booleans too, since in [sleep, 10] the 10 is text.
func text() *schema { return anyOfTypes("string", "number", "boolean") }

func resources() *schema {
	thousandths := func(description string) *schema {
		s := matching(anyOfTypes("number", "string"), `^`+decimal+` ?m?$`, "Write a number such as 2, 0.5 or 500m.")
		s.Minimum = "0"
		s.Description = description
		return s
	}
	whole := func(description string) *schema {
		s := matching(anyOfTypes("integer", "string"), `^`+decimal+` ?(k|[KMGTP]i?)?B?$`,
			"Write a number such as 512, 512Mi or 4G. Units are case-sensitive.")
		s.Minimum = "0"
		s.Description = description
		return s
	}
	s := object(whole("Whole units of a resource that hosts declare."))
	s.Properties.Set(api.CPU, thousandths("Cores, such as 2 or 500m."))
	s.Properties.Set(api.Memory, whole("Bytes, such as 512Mi or 4G."))
	s.Properties.Set(api.Disk, whole("Bytes of files in the working and temporary directories, such as 20Gi."))
	s.Properties.Set(api.GPU, thousandths("Whole devices or, for a task, a share of one below 1."))
	// These would otherwise pass as resources of the user's own.
	refuseNames(s, `^(CPU|cpus|cores?|vcpus?|GPU|gpus|nvidia\.com/gpu|Memory|mem|ram)$`)
	return s
}

// ratios is written out for each field, because each has its own range.
func ratios() *schema {
	s := object(jsonschema.FalseSchema)
	s.Properties.Set(api.CPU, &schema{Type: "number", Description: "The factor for cpu."})
	s.Properties.Set(api.Memory, &schema{Type: "number", Description: "The factor for memory."})
	return s
}

func byPartition(values *schema) *schema {
	names := matching(new(schema), partitionNumber, "Use a partition's number.")
	return &schema{Type: "object", PropertyNames: names, AdditionalProperties: values}
}

func object(others *schema) *schema {
	return &schema{Type: "object", Properties: jsonschema.NewProperties(), AdditionalProperties: others}
}

func oneOf[T ~string](words ...T) *schema {
	s := &schema{Type: "string"}
	for _, word := range words {
		s.Enum = append(s.Enum, string(word))
	}
	return s
}

func oneOrMore(item *schema) *schema {
	return &schema{AnyOf: []*schema{item, {Type: "array", Items: item, MinItems: new(uint64(1))}}}
}

func anyOfTypes(types ...string) *schema { return &schema{Extras: map[string]any{"type": types}} }

func refuseNames(s *schema, pattern string) {
	s.PatternProperties = map[string]*schema{pattern: jsonschema.FalseSchema}
}

// matching changes s, and returns it.
func matching(s *schema, pattern, remedy string) *schema {
	s.Pattern = pattern
	setRemedy(s, remedy)
	return s
}

// setRemedy sets what the YAML and JSON language servers show for a wrong type or pattern.
func setRemedy(s *schema, remedy string) {
	if s.Extras == nil {
		s.Extras = map[string]any{}
	}
	s.Extras["errorMessage"] = remedy
}
