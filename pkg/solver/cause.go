package solver

import (
	"cmp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/pkg/activity"
)

// cause is one refusal of one host. Only the caller's own rules give a detail.
type cause struct {
	code            activity.Code
	subject, detail string
}

// checkHost passes refuse each way in which a host does not suit a service, and
// returns false as soon as refuse does.
func (m *model) checkHost(s *service, h int32, refuse func(cause) bool) bool {
	spec := &m.hosts[h].Host.Host
	for _, tag := range s.Tags {
		if !slices.Contains(spec.Tags, tag) && !refuse(cause{code: activity.MissingTag, subject: tag}) {
			return false
		}
	}
	var labels []string
	for label, requirement := range s.Require {
		if value, present := spec.Labels[label]; !requirement.Matches(value, present) {
			labels = append(labels, label)
		}
	}
	slices.Sort(labels)
	for _, label := range labels {
		if !refuse(cause{code: activity.LabelMismatch, subject: label}) {
			return false
		}
	}
	for _, filter := range m.opt.Filters {
		if r := filter(s.Service, spec); r != (Refusal{}) && !refuse(cause{code: r.Code, detail: r.Detail}) {
			return false
		}
	}
	return true
}

// phrases complete "3 hosts …". A %s stands for the subject.
var phrases = map[activity.Code]string{
	activity.HostLost:        "lost",
	activity.HostDisabled:    "disabled",
	activity.HostPaused:      "paused",
	activity.HostQuarantined: "quarantined",
	activity.HostDraining:    "draining",
	activity.HostReserved:    "reserved for a task",
	activity.ServesOnly:      "for other services only",
	activity.NoCommand:       "in need of a command",
	activity.TaskLimit:       "at the task limit",
	activity.MemoryOverload:  "over the memory threshold",
	activity.HeldByTask:      "held by an exclusive task",
	activity.HeldByContext:   "held by a context",
	activity.Busy:            "short of free %s",
	activity.TooSmall:        "too small in %s",
	activity.MissingTag:      "without tag %s",
	activity.MissingFeature:  "with an agent that lacks a feature",
	activity.LabelMismatch:   "with label %s not as required",
	activity.SameHost:        "holding the partition already",
	activity.SameDomain:      "in a %s that has the partition",
	activity.ServiceLimit:    "at the service's limit",
	activity.Barred:          "barred",
}

func (c cause) phrase() string {
	if phrase, known := phrases[c.code]; known {
		return strings.Replace(phrase, "%s", c.subject, 1)
	}
	return "refused as " + string(c.code)
}

func (c cause) on(host string) string {
	if c.detail != "" {
		return host + ": " + c.detail
	}
	return host + " is " + c.phrase()
}

// whyUnsuited says in words why a replica must leave a host, and is empty if it need not.
func (u *usage) whyUnsuited(p, h int32) string {
	at := u.hosts[h]
	switch {
	case at.frozen || u.suits(p, h):
		return ""
	case at.Disabled:
		return at.ID + " is " + cause{code: cmp.Or(at.Closed, activity.HostDisabled)}.phrase()
	case slices.Contains(u.barred[p], h):
		return "the partition is barred from " + at.ID
	}
	var first cause
	matches := u.checkHost(u.serviceOf(p), h, func(c cause) bool {
		first = c
		return false
	})
	if matches {
		first = cause{code: activity.TooSmall, subject: u.dims[u.tooSmallIn(p, h)]}
	}
	return first.on(at.ID)
}

// whyOverflows names a limit of its host that a replica helps to break, if there is one.
func (u *usage) whyOverflows(p, h int32) string {
	id := u.hosts[h].ID
	for d, c := range u.row(h) {
		if c.used <= c.limit || u.size(p)[d] == 0 {
			continue
		}
		if d == len(u.dims) {
			return id + " is over its task limit"
		}
		return id + " is over its capacity in " + u.dims[d]
	}
	if u.overLimitChange(u.parts[p].service, h, -1) < 0 {
		return id + " is over the service's limit"
	}
	return ""
}

func (s *service) domainName() string { return cmp.Or(string(s.Spread), "host") }
