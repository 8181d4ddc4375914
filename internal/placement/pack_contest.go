package placement

import (
	"fmt"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// contest is one decision of the pack planner.
type contest struct {
	*packing
	demand *Demand
	need   vector

	scored, refused int
	// all sums the costs of the states scored.
	all    costs
	winner *entry
	best   costs
	// gap is what is free on the device that a share is to take.
	gap api.Quantity
}

// scan goes through the rows until a bound is reached, from another start each time.
func (c *contest) scan() {
	niche := c.outlook.nicheOf(c.demand)
	at := int(scatter(c.decisions) % uint64(len(c.rows)))
	for range min(len(c.rows), maxScanned) {
		if at++; at == len(c.rows) {
			at = 0
		}
		row := &c.rows[at]
		if row.room[gpuPart] < c.need[gpuPart] || row.room[cpuPart] < c.need[cpuPart] || row.room[memoryPart] < c.need[memoryPart] ||
			row.niches&niche != niche || row.state.scored == c.decisions {
			continue
		}
		if c.consider(row.entry); c.scored >= maxScored || c.refused >= maxRefused {
			return
		}
	}
}

// consider scores a host that fits, unless one in the same state has been.
func (c *contest) consider(e *entry) {
	s := c.rows[e.packed.row].state
	if s == nil || s.scored == c.decisions {
		return
	}
	if !Fits(e.node.Item, c.demand) {
		c.refused++
		return
	}
	s.scored = c.decisions
	c.scored++
	cost, gap := c.outlook.cost(s, c.need, s.key.empty && c.demand.needsEmpty())
	for i := range cost {
		c.all[i] += cost[i]
	}
	if c.winner == nil || cost.total() < c.best.total() {
		c.winner, c.best, c.gap = e, cost, gap
	}
}

func (c *contest) devices(h *fleet.Host) []int {
	if isShare(c.need[gpuPart]) {
		for device := range h.Devices() {
			if h.DeviceFree(device) == c.gap {
				return []int{device}
			}
		}
	}
	return devicesFor(h, c.demand.Need.GPU)
}

// reason names the part of the cost in which the winner was furthest below the average.
func (c *contest) reason() *PackChoice {
	choice := &PackChoice{Compared: c.scored}
	most := 1e-9 // A smaller lead is rounding.
	for i, sum := range c.all {
		if lead := sum/float64(c.scored) - c.best[i]; lead > most {
			most, choice.By = lead, costNames[i]
		}
	}
	return choice
}

// PackChoice is how the pack planner came to a host.
type PackChoice struct {
	// Compared is how many hosts were scored. Those in equal states count once.
	Compared int `json:"compared"`
	// By names the part of the cost that set the host apart, and is empty if none did.
	By string `json:"by,omitempty"`
}

var (
	costNames   = [costParts]string{"shares", "feed", "blocks", "scarcity", "room", "fit"}
	costPhrases = map[string]string{
		"shares":   "the task wasted little of its GPU for other shares",
		"feed":     "its free GPUs stayed usable, with enough CPU and memory beside them",
		"blocks":   "it took little from tasks that need several whole GPUs",
		"scarcity": "other tasks depend less on hosts like it",
		"room":     "the CPU and memory left over still suited other tasks",
		"fit":      "it was a tight fit, which keeps roomier hosts for large tasks",
	}
)

// String gives the reason in words.
func (c *PackChoice) String() string {
	switch {
	case c.Compared <= 1:
		return "no host in a different state was found to fit"
	case costPhrases[c.By] == "":
		return fmt.Sprintf("the host tied for stranding the least capacity, of %d compared", c.Compared)
	}
	return fmt.Sprintf("the host stranded the least capacity of %d compared, mainly because %s", c.Compared, costPhrases[c.By])
}
