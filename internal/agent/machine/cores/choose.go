package cores

import "slices"

// Choose returns whole cores among the free CPUs that have at least so many CPUs together, or nil if too few are free.
//
// They come from as few NUMA nodes as can hold them. The last of those is the one with the
// fewest free cores that suffice, which keeps the emptier nodes for larger tasks.
func (t Topology) Choose(cpus int, free Set) (chosen Set) {
	var nodes [][]Set
	for _, node := range t.Nodes {
		nodes = append(nodes, slices.DeleteFunc(slices.Clone(node), func(core Set) bool { return len(core.Minus(free)) > 0 }))
	}
	slices.SortStableFunc(nodes, func(a, b []Set) int { return len(a) - len(b) })
	for len(chosen) < cpus {
		if len(nodes) == 0 {
			return nil
		}
		at := slices.IndexFunc(nodes, func(node []Set) bool { return len(chosen)+len(node)*t.CoreSize() >= cpus })
		if at < 0 {
			at = len(nodes) - 1
		}
		for _, core := range nodes[at] {
			if len(chosen) < cpus {
				chosen = chosen.Plus(core)
			}
		}
		nodes = slices.Delete(nodes, at, at+1)
	}
	return chosen
}
