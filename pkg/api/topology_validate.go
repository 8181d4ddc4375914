package api

import (
	"fmt"
	"slices"
	"strings"
)

// Bounds on the settings.
const (
	maxAdministrators = 256
	maxGroups         = 1000
	// minThreshold is the step in which thresholds count.
	minThreshold  = 1e-6
	minOvercommit = 0.01
	maxOvercommit = 100
)

// maxAvoided bounds the names in a task's avoid, which each host is tested against.
const maxAvoided = 256

const tooManyNames = "%d items are too many: list at most %d"

func (v *validator) avoid(a *Avoid) {
	if a == nil {
		return
	}
	v.enter("avoid")
	defer v.leave()
	if n := len(a.Zones) + len(a.Pods) + len(a.Clusters) + len(a.Hosts); n > maxAvoided {
		v.fail(tooManyNames, n, maxAvoided)
		return
	}
	v.checkItems("zones", a.Zones, func(name string) error { return checkGroupName("zone", name) })
	v.checkItems("pods", a.Pods, func(name string) error { return checkGroupName("pod", name) })
	v.checkItems("clusters", a.Clusters, func(name string) error { return checkGroupName("cluster", name) })
	v.checkItems("hosts", a.Hosts, CheckHostID)
}

// checkGroupName keeps "/" for the paths that explanations print.
func checkGroupName(level, name string) error {
	if strings.Contains(name, "/") {
		return fmt.Errorf(`%s %s contains "/": give the %[1]s's own name, not a path`, level, quote(name))
	}
	return checkWord(level, name, "")
}

// names checks a bounded list without repeats.
func (v *validator) names(field string, names []string, limit int, check func(string) error) {
	if len(names) > limit {
		v.failField(field, tooManyNames, len(names), limit)
		return
	}
	var seen []string
	v.checkItems(field, names, func(name string) error {
		if slices.Contains(seen, name) {
			return fmt.Errorf("%s is %s", quote(name), givenTwice)
		}
		seen = append(seen, name)
		return check(name)
	})
}

func (v *validator) topology(t Topology) {
	v.check("order_by", checkChoice("resource", t.OrderBy, []string{CPU, Memory}))
	v.check("host_order", checkChoice("host order", t.HostOrder, []HostOrder{InTurn, ByID, MostFree, FewestOwn}))
	v.ratios("thresholds", &t.Thresholds, checkThreshold)
	if w := *t.Dispersion; !(0 <= w && w <= 1) {
		v.failField("dispersion", "%v is out of range: use 0, for load alone, to 1, for the owner's tasks alone", w)
	}
	v.names("scarce_tags", *t.ScarceTags, maxScarceTags, func(tag string) error { return checkWord("tag", tag, "") })
}

func (v *validator) groups(groups []Group) {
	if len(groups) > maxGroups {
		v.fail(tooManyItems, len(groups), maxGroups)
		return
	}
	for i, g := range groups {
		v.enterItem(i)
		v.place(g.Zone, g.Pod, g.Cluster, nil)
		if g.Zone+g.Pod+g.Cluster == "" && !slices.ContainsFunc([]string{"zone", "pod", "cluster"}, v.refused) {
			v.fail("the group names nothing: give a zone, a pod or a cluster")
		}
		if !g.Disabled && g.Thresholds.empty() && g.Overcommit.empty() && !v.refusedInGroup() {
			v.fail("the group sets nothing: give it disabled: true, thresholds or overcommit, or remove it")
		}
		v.ratios("thresholds", g.Thresholds, checkThreshold)
		v.ratios("overcommit", g.Overcommit, checkOvercommit)
		v.leave()
	}
}

// refusedInGroup reports whether the decoder could not read something that a group sets.
func (v *validator) refusedInGroup() bool {
	return v.refused("disabled") || slices.ContainsFunc([]string{"thresholds", "overcommit"}, func(field string) bool {
		v.enter(field)
		defer v.leave()
		return v.refused(CPU) || v.refused(Memory)
	})
}

func (r *Ratios) empty() bool { return r == nil || *r == Ratios{} }

func (v *validator) ratios(field string, r *Ratios, check func(float64) error) {
	if r == nil {
		return
	}
	v.enter(field)
	if r.CPU != 0 {
		v.check(CPU, check(r.CPU))
	}
	if r.Memory != 0 {
		v.check(Memory, check(r.Memory))
	}
	v.leave()
}

func checkThreshold(n float64) error {
	switch {
	case minThreshold <= n && n <= 1:
		return nil
	case 0 < n && n < minThreshold:
		return fmt.Errorf("%v is too small: use at least 0.000001", n)
	case 2 <= n && n <= 100:
		return fmt.Errorf("%v is out of range: a threshold is a share of capacity, so write %[1]v%% as %s", n, fromPercent(n))
	}
	return fmt.Errorf("%v is out of range: use above 0 to 1, and overcommit to go beyond capacity", n)
}

func checkOvercommit(n float64) error {
	if minOvercommit <= n && n <= maxOvercommit {
		return nil
	}
	return fmt.Errorf("%v is out of range: use a factor from %v to %v, such as 1.5 for half as much again", n, minOvercommit, maxOvercommit)
}
