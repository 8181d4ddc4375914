package pack

import "fmt"

// Reason is how the planner came to a host. It is stored in the ledger.
type Reason struct {
	// Compared is how many hosts were scored. Those in equal states count once.
	Compared int `json:"compared"`
	// By names the part of the cost that set the host apart, and is empty if none did.
	By string `json:"by,omitempty"`
}

// costWords has the stored name of each part of the cost, and what a lead in it means.
var costWords = [costParts]struct{ name, phrase string }{
	sharesCost:   {"shares", "the task wasted little of its GPU for other shares"},
	strandedCost: {"feed", "its free GPUs stayed usable, with enough CPU and memory beside them"},
	multiGPUCost: {"blocks", "it took little from tasks that need several whole GPUs"},
	scarcityCost: {"scarcity", "other tasks depend less on hosts like it"},
	roomCost:     {"room", "the CPU and memory left over still suited other tasks"},
	fitCost:      {"fit", "it was a tight fit, which keeps roomier hosts for large tasks"},
}

// String gives the reason in words.
func (r *Reason) String() string {
	if r.Compared <= 1 {
		return "no host in a different state was found to fit"
	}
	for _, words := range costWords {
		if words.name == r.By {
			return fmt.Sprintf("the host stranded the least capacity of %d compared, mainly because %s", r.Compared, words.phrase)
		}
	}
	return fmt.Sprintf("the host tied for stranding the least capacity, of %d compared", r.Compared)
}
