package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// phrases complete "3 hosts …". A %s stands for the refusal's subject.
var phrases = map[activity.Code]string{
	activity.HostLost:        "lost",
	activity.HostDisabled:    "disabled",
	activity.HostPaused:      "paused",
	activity.HostQuarantined: "quarantined",
	activity.HostDraining:    "draining or drained",
	activity.ServesOnly:      "for services only",
	activity.HostReserved:    "reserved for another task",
	activity.TaskLimit:       "at the task limit",
	activity.MemoryOverload:  "over the memory threshold",
	activity.HeldByTask:      "held by an exclusive task",
	activity.HeldByContext:   "held by another context",
	activity.NotEmpty:        "not empty",
	activity.Busy:            "short of free %s",
	activity.TooSmall:        "too small in %s",
	activity.WrongZone:       "outside its zone",
	activity.WrongPod:        "outside its pod",
	activity.WrongCluster:    "outside its cluster",
	activity.MissingTag:      "without tag %s",
	activity.LabelMismatch:   "with label %s not as required",
	activity.MissingFeature:  "with an agent that lacks feature %s",

	activity.ZoneAvoided:     "in an avoided zone",
	activity.PodAvoided:      "in an avoided pod",
	activity.ClusterAvoided:  "in an avoided cluster",
	activity.HostAvoided:     "avoided",
	activity.FailedHere:      "avoided after a failed attempt",
	activity.ZoneDisabled:    "in a disabled zone",
	activity.PodDisabled:     "in a disabled pod",
	activity.ClusterDisabled: "in a disabled cluster",
	activity.OverThreshold:   "in a cluster that would pass its %s threshold",
	activity.BeyondThreshold: "in a cluster whose %s threshold is below the request",
}

func (r refusal) phrase() string { return strings.Replace(phrases[r.code], "%s", r.subject, 1) }

func (x *Index) summary(s survey, d *Demand) string {
	hosts := len(x.hosts)
	nearest := s.nearest[0]
	if nearest.lasting+nearest.temporary == 0 {
		return "host " + nearest.host.ID() + " can take it."
	}
	causes := make([]string, len(s.causes))
	for i, c := range s.causes {
		causes[i] = fmt.Sprintf("%d %s", c.count, c.phrase())
	}
	opening := fmt.Sprintf("none of the %d hosts can take it", hosts)
	if hosts == 1 {
		opening = "the only host cannot take it"
		for i, c := range s.causes {
			causes[i] = c.phrase()
		}
	}
	sentences := []string{fmt.Sprintf("%s (%s).", opening, strings.Join(causes, ", "))}
	for _, c := range s.causes {
		if c.count == hosts && c.code.Lasting() && c.most == 0 {
			if text := x.suggestion(c.refusal, d); text != "" {
				sentences = append(sentences, text)
			}
		}
	}
	return strings.Join(append(sentences, advice(nearest, s.restorable, d)), " ")
}

// asked says what d wants, for the causes that come from a mismatch.
func asked(r refusal, d *Demand) string {
	switch r.code { //nolint:exhaustive // The other causes are about the host alone.
	case activity.Busy, activity.TooSmall:
		if d.Dedicated && r.subject == api.CPU {
			return "asks for cpu " + d.Need.CPU.Text(api.CPU) + " in dedicated cores"
		}
		return "asks for " + r.subject + " " + d.Need.Of(r.subject).Text(r.subject)
	case activity.WrongZone:
		return "asks for zone " + d.where.Pins()[fleet.Zone]
	case activity.WrongPod:
		return "asks for pod " + d.where.Pins()[fleet.Pod]
	case activity.WrongCluster:
		return "asks for cluster " + d.where.Pins()[fleet.Cluster]
	case activity.MissingTag:
		return "asks for tag " + r.subject
	case activity.LabelMismatch:
		return "asks for label " + r.subject + " " + d.where.Label(r.subject).String()
	}
	return ""
}

// detailOnHost gives the detail of one cause on one host.
func detailOnHost(r refusal, h *fleet.Host, d *Demand) string {
	if detail := coresDetail(r, h, d); detail != "" {
		return detail
	}
	switch r.code { //nolint:exhaustive // The rest are mismatches, below.
	case activity.HostLost:
		return "the host sends no heartbeats"
	case activity.HostDisabled:
		return "the host is disabled"
	case activity.ZoneAvoided, activity.PodAvoided, activity.ClusterAvoided,
		activity.ZoneDisabled, activity.PodDisabled, activity.ClusterDisabled:
		return "the host is " + r.phrase() + ", " + foundInstead(r, h)[0]
	case activity.HostAvoided:
		return "the task avoids the host"
	case activity.FailedHere:
		if slices.Contains(h.AvoidedBy, d.Work()) {
			return "the last tasks of its context on this host all failed at once, so the host gets one only now and then"
		}
		return "an earlier attempt failed here, so the task waits a while for another host"
	case activity.OverThreshold, activity.BeyondThreshold:
		return d.index.clusterOf(h).ThresholdDetail(d.Need, r.subject)
	case activity.HostDraining:
		return "the host is draining or drained"
	case activity.ServesOnly:
		return "the host is a program that serves only " + listed(h.Spec().Serves, false)
	case activity.MissingFeature:
		return "needs feature " + r.subject + ", which the host's agent lacks: " + fleet.Remedy(r.subject)
	case activity.HostPaused:
		if h.ShortOf != "" {
			return "the host is paused: it is short of " + h.ShortOf
		}
		return "the host is paused: its agent has shut down or has just declined a task"
	case activity.HostQuarantined:
		return "the host is quarantined: " + h.Quarantine
	case activity.HostReserved:
		return "the host is being emptied for task " + h.ReservedFor
	case activity.TaskLimit:
		return fmt.Sprintf("the host runs %s, and its limit is %d", tasksText(h.Tasks()), h.Spec().MaxTasks)
	case activity.MemoryOverload:
		return fmt.Sprintf("the host measured %d%% of its memory in use, and its threshold is %d%%",
			100*h.Measured.Used/h.Measured.Total, h.MemoryThreshold())
	case activity.HeldByTask:
		return "the host is held by exclusive task " + h.Hold().Task
	case activity.HeldByContext:
		if hold := h.Hold(); hold.Context == d.Context {
			return "the host is held by another owner's context " + hold.Context
		}
		return "the host is held by context " + h.Hold().Context
	case activity.NotEmpty:
		return fmt.Sprintf("the host runs %s, and this %s task needs an empty host", tasksText(h.Tasks()), d.Exclusivity)
	case activity.TooSmall:
		return asked(r, d) + "; the host has " + amount(offered(r, h, d), r.subject)
	case activity.Busy:
		detail := fmt.Sprintf("%s; the host has %s free of %s", asked(r, d),
			amount(h.Free(r.subject), r.subject), h.Capacity().Of(r.subject).Text(r.subject))
		if usable := offered(r, h, d); usable != h.Free(r.subject) {
			detail += ", split over devices so that one task can get " + amount(usable, r.subject)
		}
		return detail
	}
	return asked(r, d) + "; the host has " + listed(foundInstead(r, h), false)
}

// detailOverHosts gives the detail of one cause on all the hosts that it applies to.
func detailOverHosts(c *causeTally, d *Demand) string {
	if c.count == 1 {
		return detailOnHost(c.refusal, c.hosts[0], d)
	}
	switch c.code { //nolint:exhaustive // The rest are mismatches or need no more words, below.
	case activity.Busy:
		if d.Need.Of(c.subject) == 0 {
			return "every core of these hosts is dedicated to a task"
		}
		return fmt.Sprintf("%s; the most free on these hosts is %s, on %s", asked(c.refusal, d), amount(c.most, c.subject), c.mostAt.ID())
	case activity.TooSmall:
		if c.most == 0 {
			return asked(c.refusal, d) + "; these hosts have none"
		}
		return fmt.Sprintf("%s; the largest of these hosts, %s, has %s", asked(c.refusal, d), c.mostAt.ID(), c.most.Text(c.subject))
	case activity.OverThreshold, activity.BeyondThreshold:
		if len(c.values) == 1 {
			return detailOnHost(c.refusal, c.hosts[0], d)
		}
		fallthrough
	case activity.HeldByTask, activity.HeldByContext, activity.HostReserved, activity.ZoneAvoided, activity.PodAvoided,
		activity.ClusterAvoided, activity.ZoneDisabled, activity.PodDisabled, activity.ClusterDisabled:
		return "each host is " + c.phrase() + ": " + listed(c.values, c.moreValues)
	case activity.MissingFeature:
		return "needs feature " + c.subject + ", which the agents of these hosts lack: " + fleet.Remedy(c.subject)
	case activity.HostPaused:
		if len(c.values) > 0 {
			return "these hosts are paused, and some or all are short of " + listed(c.values, c.moreValues)
		}
	case activity.NotEmpty:
		return fmt.Sprintf("these hosts run tasks, and this %s task needs an empty host", d.Exclusivity)
	}
	if wanted := asked(c.refusal, d); wanted != "" {
		has := listed(c.values, c.moreValues)
		if c.someNone && len(c.values) > 0 {
			has += " or none"
		}
		return wanted + "; these hosts have " + has
	}
	return "these hosts are " + c.phrase()
}

func amount(q api.Quantity, resource string) string {
	if q == 0 {
		return "none"
	}
	return q.Text(resource)
}

func listed(values []string, more bool) string {
	text := strings.Join(slices.Sorted(slices.Values(values)), ", ")
	switch {
	case text == "":
		return "none"
	case more:
		return text + " and more"
	}
	return text
}

func tasksText(n int) string {
	if n == 0 {
		return "no tasks"
	}
	return phrase.Counted(n, "task")
}
