package api

// These limits let any one task or host fit a NATS message of the default size.
const (
	maxProcessBytes     = 256 << 10
	maxDescriptionBytes = 64 << 10
)

// These bound every list of text and every map of names, so that a huge one is refused by its length, unread.
const (
	maxItems   = 100_000
	maxEntries = 4096
)

// maxDemands bounds the tests that one task costs on each host.
const maxDemands = 64

// numberBytes is what an amount or a bound counts for.
const numberBytes = 8

func (v *validator) taskSize(t *Task) {
	if n := textSize(t.Command...) + textMapSize(t.Env); n > maxProcessBytes {
		v.fail("command and env take %d bytes, and the most is 256 KiB: pass large input in a file", n)
	}
	n := textSize(t.ID, t.Context, t.Zone, t.Pod, t.Cluster, t.Queue) + textSize(t.After...) + t.Avoid.size() +
		v.demandsSize(t.Tags, t.Require, t.Resources)
	if n > maxDescriptionBytes {
		v.fail("the fields besides command and env take %d bytes, and the most is 64 KiB: shorten after, avoid, require or tags", n)
	}
}

// serviceSize leaves out partition_resources and barred, which no order carries whole.
func (v *validator) serviceSize(s *Service) {
	if n := textSize(s.Command...) + textSize(s.Ready...) + textSize(s.OnRoleChange...) + textMapSize(s.Env); n > maxProcessBytes {
		v.fail("command, env, ready and on_role_change take %d bytes, and the most is 256 KiB: pass large input in a file", n)
	}
	n := textSize(s.Name, string(s.Spread)) + v.demandsSize(s.Tags, s.Require, s.Resources)
	for _, role := range s.Roles {
		n += textSize(role.Name) + numberBytes
	}
	if n > maxDescriptionBytes {
		v.fail("the service's description takes %d bytes, and the most is 64 KiB: shorten roles, require or tags", n)
	}
}

// demandsSize checks how much is asked of a host, and returns its size.
func (v *validator) demandsSize(tags []string, require Selector, resources Resources) int {
	if n := len(tags) + len(require) + len(resources); n > maxDemands {
		v.fail("tags, require and resources have %d entries together, and the most is %d", n, maxDemands)
	}
	n := textSize(tags...) + resourcesSize(resources)
	for label, r := range require {
		n += textSize(label) + textSize(r.In...) + textSize(r.Not...)
		for _, bound := range r.bounds() {
			if bound != nil {
				n += numberBytes
			}
		}
	}
	return n
}

func (v *validator) hostSize(h *Host) {
	n := textSize(h.ID, h.Zone, h.Pod, h.Cluster) + textSize(h.Tags...) + textSize(h.Serves...) + textSize(h.Features...) +
		textMapSize(h.Labels) + resourcesSize(h.Capacity)
	if n > maxDescriptionBytes {
		v.fail("the host's description takes %d bytes, and the most is 64 KiB: shorten labels or tags", n)
	}
}

// textSize counts a byte more for each text, so that empty ones are not free.
func textSize(texts ...string) int {
	n := len(texts)
	for _, text := range texts {
		n += len(text)
	}
	return n
}

func textMapSize(m map[string]string) int {
	n := 0
	for name, value := range m {
		n += textSize(name, value)
	}
	return n
}

func resourcesSize(r Resources) int {
	n := 0
	for _, a := range r.appendSorted(make([]amount, 0, 4)) {
		n += textSize(a.name) + numberBytes
	}
	return n
}
