package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// applyMarker applies one word of a field's "//schema:" line to its schema. The markers are:
//
//	required, hidden      a document must, or cannot, give the field (see annotate)
//	range=1..100          the bounds of a number, or of each factor of a Ratios
//	default=1             what an editor offers
//	enum=cpu,memory       the only words allowed
//	command, env          an argument vector; environment variables
//	percent, positive     60 or 60%; above zero
//	not-empty             a list with at least one item
//	one-or-more           a list, or its one item alone
//	no-boolean            text other than true and false
//	word, group, name, host, queue-name, queue-path
//	                      what the text, or each text in the field, may contain
func applyMarker(s *schema, marker string) error {
	name, value, _ := strings.Cut(marker, "=")
	switch name {
	case "range":
		least, most, _ := strings.Cut(value, "..")
		setRange(s, json.Number(least), json.Number(most))
	case "default":
		s.Default = value
		if n, err := strconv.Atoi(value); err == nil {
			s.Default = n
		}
	case "enum":
		*s = *oneOf(strings.Split(value, ",")...)
	case "command":
		s.MinItems = new(uint64(1))
		setRemedy(s, `Write a list of arguments, such as [echo, hello], or [sh, -c, "..."] to use a shell.`)
	case "env":
		s.PropertyNames = matching(new(schema), `^[A-Za-z_][A-Za-z0-9_]*$`, `Use ASCII letters, digits and "_", with no digit first.`)
		refuseNames(s, `^(BILLET_.*|CUDA_VISIBLE_DEVICES|TRACEPARENT)$`)
	case "percent":
		*s = *matching(anyOfTypes("number", "string"), `^`+decimal+` ?%?$`, "Write a percentage such as 60.")
		s.Maximum = "100"
	case "positive":
		s.ExclusiveMinimum = "0"
	case "not-empty":
		s.MinItems = new(uint64(1))
	case "one-or-more":
		list := s
		if list.Items == nil {
			list = s.AdditionalProperties
		}
		*list = *oneOrMore(list.Items)
	case "short-for-text":
		s.Items = &schema{AnyOf: []*schema{text(), s.Items}}
	case "no-boolean":
		*s = *anyOfTypes("string", "number")
	case "word":
		matching(innermost(s), `^\S+$`, "Use no white space.")
	case "group":
		matching(innermost(s), `^[^\s/]+$`, `Give the name alone, without white space or "/".`)
	case "name":
		matching(innermost(s), `^[A-Za-z0-9][A-Za-z0-9._-]*$`,
			`Use ASCII letters, digits, "-", "_" and ".", with a letter or a digit first.`)
	case "host":
		matching(innermost(s), `^[A-Za-z0-9._-]+$`, `Use ASCII letters, digits, "-", "_" and ".".`)
	case "queue-name":
		matching(innermost(s), `^[A-Za-z0-9_-]+$`, `Use ASCII letters, digits, "-" and "_".`)
	case "queue-path":
		matching(innermost(s), `^[A-Za-z0-9_/-]+$`, `Use ASCII letters, digits, "-", "_" and "/".`)
	default:
		return fmt.Errorf("unknown marker %q: see tools/genschema/markers.go", marker)
	}
	return nil
}

func setRange(s *schema, least, most json.Number) {
	if s.Properties == nil {
		s.Minimum = least
		s.Maximum = most
		return
	}
	for factor := range s.Properties.ValuesFromOldest() {
		setRange(factor, least, most)
	}
}

// innermost returns the schema of the single values in a list or a map, or else s.
func innermost(s *schema) *schema {
	switch {
	case s.Items != nil:
		return innermost(s.Items)
	case s.AdditionalProperties != nil:
		return innermost(s.AdditionalProperties)
	}
	return s
}
