package constraint

import (
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// Attribute is one fact in a host's description. Inverted indexes use it as their key.
type Attribute struct {
	Kind Kind
	// Name is that of the level or the label. A tag has only a Value.
	Name, Value string
}

// Kind says what an attribute is about.
type Kind uint8

// The kinds. Every host has the one attribute of kind Any, which is the zero Attribute.
const (
	Any Kind = iota
	Location
	Tag
	Label
)

// AttributesOf lists a host's attributes.
func AttributesOf(spec *api.Host) []Attribute {
	attributes := []Attribute{{Kind: Any}}
	for l, name := range fleet.LocationOf(spec) {
		attributes = append(attributes, Attribute{Location, fleet.Level(l).String(), name})
	}
	for _, tag := range spec.Tags {
		attributes = append(attributes, Attribute{Kind: Tag, Value: tag})
	}
	for name, value := range spec.Labels {
		attributes = append(attributes, Attribute{Label, name, value})
	}
	return attributes
}

// Clause is a set of attributes of which a host needs at least one.
type Clause []Attribute

// Clauses lists clauses that every allowed host satisfies. A host that satisfies them all may still be refused.
func (c *Constraint) Clauses() []Clause {
	clauses := []Clause{{{Kind: Any}}}
	if c == nil {
		return clauses
	}
	for l, pin := range c.pins {
		if pin != "" {
			clauses = append(clauses, Clause{{Location, fleet.Level(l).String(), pin}})
		}
	}
	for _, tag := range c.tags {
		clauses = append(clauses, Clause{{Kind: Tag, Value: tag}})
	}
	for _, label := range c.labels {
		var clause Clause
		for _, value := range label.In {
			clause = append(clause, Attribute{Label, label.name, value})
		}
		if clause != nil {
			clauses = append(clauses, clause)
		}
	}
	return clauses
}
