package fleet

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/pkg/api"
)

// Claim is what one task or replica holds on its host.
type Claim struct {
	Task        string
	Context     string
	Owner       string
	Exclusivity api.Exclusivity
	Need        Amounts
	// GPUs lists the devices that Need.GPU is taken from.
	GPUs    []int
	Replica bool
	// Dedicated means that Need.CPU is taken in whole cores, which other claims stay off.
	Dedicated bool
}

// ReplicaClaim returns the claim of a replica, which counts as a shared task. Its
// names have spaces, so no task or context has them. A host holds a partition once.
func ReplicaClaim(service string, partition int, need api.Resources, gpus []int) Claim {
	return Claim{
		Task: "replica " + service + "/" + strconv.Itoa(partition), Context: "service " + service,
		Exclusivity: api.Shared, Need: AmountsOf(need), GPUs: gpus, Replica: true,
	}
}

// Hold is who has a host to itself: a task, or one owner's context. It is empty on an open host.
type Hold struct {
	Task, Context string
	// Owner goes with Context. Two owners may give their contexts one name.
	Owner string
}

// severalOwners is the Owner of a held host where a ledger has put the tasks of more than one.
// No client has that name, so the host takes nothing until one owner is left.
const severalOwners = "several owners"

// Work names one owner's context.
type Work struct{ Owner, Context string }

// Work returns the context that the claim is part of.
func (c *Claim) Work() Work { return Work{c.Owner, c.Context} }

// Hold returns who has the host to itself.
func (h *Host) Hold() Hold { return h.hold }

// SetHold puts back a hold that was undone or stored. One without an owner gets that of the claims.
func (h *Host) SetHold(hold Hold) {
	h.hold = hold
	if hold.Context != "" && hold.Owner == "" {
		h.hold.Owner = h.soleOwner()
	}
}

func (h *Host) soleOwner() string {
	owner, first := "", true
	for _, c := range h.claims {
		if !first && c.Owner != owner {
			return severalOwners
		}
		owner, first = c.Owner, false
	}
	return owner
}

// Claim returns a task's claim, or the zero value.
func (h *Host) Claim(task string) Claim { return h.claims[task] }

// Claims yields the claims in order of task id.
func (h *Host) Claims() iter.Seq[Claim] {
	return slices.Values(slices.SortedFunc(maps.Values(h.claims), func(a, b Claim) int { return cmp.Compare(a.Task, b.Task) }))
}

// Take records a claim and any hold that it implies. It checks nothing: whether
// the claim fits is package placement's question. A task has one claim at most.
func (h *Host) Take(c Claim) {
	h.claims[c.Task] = c
	h.account(c, 1)
	switch {
	case c.Exclusivity == api.Exclusive:
		h.hold = Hold{Task: c.Task}
	case c.Exclusivity == api.ContextExclusive && h.hold.Context != c.Context:
		h.SetHold(Hold{Context: c.Context})
	case h.hold.Context != "" && h.hold.Owner != c.Owner:
		h.hold.Owner = severalOwners
	}
}

// Release drops a task's claim, if it has one. A hold ends only when the host is
// empty, so a shared task that joined its context's host prolongs it.
func (h *Host) Release(task string) {
	c, ok := h.claims[task]
	if !ok {
		return
	}
	delete(h.claims, task)
	h.account(c, -1)
	if len(h.claims) == 0 {
		h.hold = Hold{}
	} else if h.hold.Owner == severalOwners {
		h.hold.Owner = h.soleOwner()
	}
}

func (h *Host) account(c Claim, sign api.Quantity) {
	if c.Replica {
		h.replicas += int(sign)
	}
	if c.Dedicated {
		h.cores.Held += int64(sign) * h.cores.Needed(c.Need.CPU)
	} else {
		h.cores.Sharers += int64(sign)
	}
	for name, q := range h.Booked(c).All() {
		h.used.add(name, sign*q)
	}
	for _, device := range c.GPUs {
		h.growDevices(device + 1)
		h.devices[device] += sign * min(c.Need.GPU, api.Device)
	}
}
