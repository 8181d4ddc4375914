package api

import "unsafe"

// These limits let any one task or host fit a NATS message of the default size.
const (
	maxProcessBytes     = 256 << 10
	maxDescriptionBytes = 64 << 10
)

// These bound every list of text and every map of names. A longer one is refused before it is read.
const (
	maxItems   = 100_000
	maxEntries = 4096
)

// maxDemands bounds the tests that one task costs on each host.
const maxDemands = 64

// budget names one of the size limits.
type budget int

const (
	// descriptionBudget is maxDescriptionBytes.
	descriptionBudget budget = iota
	// processBudget is maxProcessBytes, for commands and their variables.
	processBudget
	// noBudget is for a field that does not count.
	noBudget
)

// numberBytes is what an amount or a bound counts for.
const numberBytes = 8

func (v *validator) taskSize(t *Task) {
	bytes := taskFields.sizes(unsafe.Pointer(t))
	if n := bytes[processBudget]; n > maxProcessBytes {
		v.fail("command and env take %d bytes, and the most is 256 KiB: pass large input in a file", n)
	}
	v.demands(t.Tags, t.Require, t.Resources)
	if n := bytes[descriptionBudget]; n > maxDescriptionBytes {
		v.fail("the fields besides command and env take %d bytes, and the most is 64 KiB: shorten after, avoid, require or tags", n)
	}
}

func (v *validator) serviceSize(s *Service) {
	bytes := serviceFields.sizes(unsafe.Pointer(s))
	if n := bytes[processBudget]; n > maxProcessBytes {
		v.fail("command, env, ready and on_role_change take %d bytes, and the most is 256 KiB: pass large input in a file", n)
	}
	v.demands(s.Tags, s.Require, s.Resources)
	if n := bytes[descriptionBudget]; n > maxDescriptionBytes {
		v.fail("the service's description takes %d bytes, and the most is 64 KiB: shorten roles, require or tags", n)
	}
}

func (v *validator) hostSize(h *Host) {
	if n := hostFields.sizes(unsafe.Pointer(h))[descriptionBudget]; n > maxDescriptionBytes {
		v.fail("the host's description takes %d bytes, and the most is 64 KiB: shorten labels or tags", n)
	}
}

// demands checks how many things are asked of a host.
func (v *validator) demands(tags []string, require Selector, resources Resources) {
	if n := len(tags) + len(require) + len(resources); n > maxDemands {
		v.fail("tags, require and resources have %d entries together, and the most is %d", n, maxDemands)
	}
}

// textSize counts one byte more than the text has, so that empty texts are not free.
func textSize(text string) int { return len(text) + 1 }

// optionalTextSize counts nothing for a field that is left out.
func optionalTextSize(p unsafe.Pointer) int { return len(*(*string)(p)) }

func stringSize(p unsafe.Pointer) int { return textSize(*(*string)(p)) }
func numberSize(unsafe.Pointer) int   { return numberBytes }

func textsSize(texts []string) (n int) {
	for _, text := range texts {
		n += textSize(text)
	}
	return n
}

func textMapSize(m map[string]string) (n int) {
	for name, value := range m {
		n += textSize(name) + textSize(value)
	}
	return n
}

func resourcesSize(r Resources) (n int) {
	for _, a := range r.appendSorted(make([]amount, 0, 4)) {
		n += textSize(a.name) + numberBytes
	}
	return n
}

func selectorSize(s Selector) (n int) {
	for label, r := range s {
		n += textSize(label) + textsSize(r.In) + textsSize(r.Not)
		for _, bound := range r.bounds() {
			if bound != nil {
				n += numberBytes
			}
		}
	}
	return n
}
