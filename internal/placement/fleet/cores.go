package fleet

import (
	"cmp"

	"github.com/billet-sched/billet/pkg/api"
)

// Cores is the account of a host's cores that tasks can have to themselves. They are all
// of one size, so it is enough to count them, and the host chooses which a task gets.
type Cores struct {
	// Count is how many the host has, and Size the logical CPUs in each, as an amount of cpu.
	Count int64
	Size  api.Quantity
	// Cost is the cpu that is booked for each. It exceeds Size on a host that offers more cpu than it has,
	// so that the rest of the work is no more crowded than on the whole host.
	Cost api.Quantity
	// Spare means that the host has CPUs beside these cores.
	Spare bool
	// Held counts the cores that tasks have, and Sharers the claims that run on the other CPUs.
	Held, Sharers int64
}

// Needed returns how many cores a request is rounded up to.
func (c Cores) Needed(cpu api.Quantity) int64 { return int64((cpu + c.Size - 1) / c.Size) }

// Exhausted reports whether every CPU is some task's own, so that nothing else can run.
func (c Cores) Exhausted() bool { return c.Held > 0 && c.Held >= c.Count && !c.Spare }

// Cores returns the account of the host's cores.
func (h *Host) Cores() Cores { return h.cores }

// LargestDedicated returns the largest cpu request for dedicated cores that fits now. The last
// core is not given away while other work runs, even work that asks for no cpu.
func (h *Host) LargestDedicated() api.Quantity {
	free := h.cores.Count - h.cores.Held
	if h.cores.Sharers > 0 && !h.cores.Spare {
		free--
	}
	return h.cores.within(free, h.capacity.CPU-h.used.CPU)
}

// DedicatedCapacity is LargestDedicated for the host when it is empty.
func (h *Host) DedicatedCapacity() api.Quantity { return h.cores.within(h.cores.Count, h.capacity.CPU) }

// within returns the logical CPUs in as many of some cores as an amount of cpu pays for.
func (c Cores) within(cores int64, cpu api.Quantity) api.Quantity {
	return max(0, min(api.Quantity(cores), cpu/c.Cost)) * c.Size
}

// Booked returns what a claim takes of the host, which for dedicated cores can be more cpu than it asks for.
func (h *Host) Booked(c Claim) Amounts {
	if c.Dedicated {
		c.Need.CPU = api.Quantity(h.cores.Needed(c.Need.CPU)) * h.cores.Cost
	}
	return c.Need
}

// describeCores works out the cores from the description and the capacity, and books their holders anew.
func (h *Host) describeCores() {
	var holders []Claim
	if h.cores.Held > 0 {
		for _, c := range h.claims {
			if c.Dedicated {
				holders = append(holders, c)
				h.account(c, -1)
			}
		}
	}
	// A host in a document has the CPUs that it offers.
	cpus := cmp.Or(int64(h.spec.CPUs), int64(h.spec.Capacity[api.CPU]/api.Core))
	threads := max(1, int64(h.spec.CPUsPerCore))
	h.cores.Count = cpus / threads
	h.cores.Spare = cpus%threads > 0
	h.cores.Size = api.Quantity(threads) * api.Core
	h.cores.Cost = max(h.cores.Size, h.capacity.CPU/api.Quantity(max(cpus, threads))*api.Quantity(threads))
	for _, c := range holders {
		h.account(c, 1)
	}
}
