package machine

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// card is one GPU.
type card struct {
	// id is how CUDA_VISIBLE_DEVICES names the card.
	id   string
	uuid string
	name string
	// index is nvidia-smi's.
	index int
	// mig cards are split into instances, and cannot be used whole.
	mig bool
}

// gpus lists the cards that this agent hands out, in the scheduler's order.
type gpus struct {
	cards []card
	// withheld has the devices that are in use, and whose numbers lie beyond those on offer.
	withheld map[int]card
	// restricted means that the agent's own CUDA_VISIBLE_DEVICES chose the
	// cards, so no others may be named to a task.
	restricted bool
	// partial means that the host may have cards which cannot be used.
	partial bool
}

func (m *Machine) detectGPUs(ctx context.Context) {
	visible, restricted := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	m.gpus.restricted = restricted
	if restricted && strings.TrimSpace(visible) == "" {
		return
	}
	_, offered := m.Host.Capacity[api.GPU]

	found, err := queryCards(ctx)
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		consequence := "this host offers no GPUs; repair the driver, or set --capacity gpu=N"
		if offered {
			consequence = "the GPUs in --capacity are offered unchecked"
		}
		m.warn("nvidia-smi failed, so %s: %v", consequence, err)
	}
	for _, problem := range found.problems {
		m.warn("nvidia-smi reports a problem, so only the GPUs that answer are offered: %s", problem)
	}
	m.gpus.partial = len(found.problems) > 0 || slices.ContainsFunc(found.cards, func(c card) bool { return c.mig })
	switch {
	case !restricted:
		m.gpus.cards = found.cards
	case err == nil:
		if len(found.problems) > 0 {
			visible = m.skipUnresponsive(found.cards, visible)
		}
		var bad string
		m.gpus.cards, bad = selectCards(found.cards, visible)
		if bad != "" && bad != "-1" {
			m.warn("CUDA_VISIBLE_DEVICES: %q does not name one further card, so it and what follows are ignored", bad)
		}
	case offered:
		// With nothing to check the list against, it is taken as given.
		for id := range strings.SplitSeq(visible, ",") {
			id = strings.TrimSpace(id)
			if id == "" || id[0] == '-' {
				break
			}
			m.gpus.cards = append(m.gpus.cards, card{id: id})
		}
	}
	m.leaveOutMIG()
	if m.gpus.partial {
		// CUDA numbers only the cards that it can use, so its indexes may not be nvidia-smi's.
		for i := range m.gpus.cards {
			m.gpus.cards[i].id = m.gpus.cards[i].uuid
		}
	}
}

// skipUnresponsive removes from a CUDA_VISIBLE_DEVICES list the cards that did not answer, so
// that a broken card does not hide those after it.
func (m *Machine) skipUnresponsive(cards []card, visible string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(visible, ","), func(entry string) bool {
		entry = strings.TrimSpace(entry)
		if _, bad := selectCards(cards, entry); bad == "" || strings.HasPrefix(entry, "-") {
			return false
		}
		m.warn("CUDA_VISIBLE_DEVICES: %q is not among the GPUs that answer, so it is not offered", entry)
		return true
	}), ",")
}

// leaveOutMIG drops the cards that are split. Their instances are not offered unasked: they
// differ in size, and a task that asks for a GPU would get a fraction of one.
func (m *Machine) leaveOutMIG() {
	m.gpus.cards = slices.DeleteFunc(m.gpus.cards, func(c card) bool {
		if c.mig {
			m.warn("GPU %d (%s) has MIG on, so it is not offered; to offer its instances as GPUs, "+
				"name them in the agent's CUDA_VISIBLE_DEVICES, as nvidia-smi -L lists them", c.index, c.name)
		}
		return c.mig
	})
}

// offerGPUs limits the cards to the number of devices that the user gave.
func (m *Machine) offerGPUs(devices int) {
	switch found := len(m.gpus.cards); {
	case devices <= found:
		m.gpus.cards = m.gpus.cards[:devices]
	case m.gpus.restricted:
		m.warn("the capacity has %d GPUs but CUDA_VISIBLE_DEVICES allows %d; tasks on the others will see no card", devices, found)
	case found > 0 || m.gpus.partial:
		m.warn("the capacity has %d GPUs but nvidia-smi lists %d that can be used; tasks on the others will see no card", devices, found)
	}
}

// selectCards applies a CUDA_VISIBLE_DEVICES list of indexes and UUIDs, which
// may be shortened. Like CUDA it stops at the first bad entry, which it returns.
func selectCards(all []card, visible string) (chosen []card, bad string) {
	for entry := range strings.SplitSeq(visible, ",") {
		entry = strings.TrimSpace(entry)
		var matches []card
		for _, c := range all {
			if c.id == entry || strings.HasPrefix(entry, "GPU-") && strings.HasPrefix(c.uuid, entry) {
				matches = append(matches, c)
			}
		}
		if strings.HasPrefix(entry, "MIG-") {
			// The query lists whole cards only, so a partition is taken on trust.
			matches = []card{{id: entry, uuid: entry}}
		}
		if len(matches) != 1 || slices.ContainsFunc(chosen, func(c card) bool { return c.uuid == matches[0].uuid }) {
			return chosen, entry
		}
		if matches[0].id != entry {
			// A UUID keeps its meaning even if the cards are renumbered.
			matches[0].id = matches[0].uuid
		}
		chosen = append(chosen, matches[0])
	}
	return chosen, ""
}

// model returns the short name that all the cards share, or "".
func (g gpus) model() string {
	model := ""
	for i, c := range g.cards {
		short := shortName(c.name)
		if i > 0 && short != model {
			return ""
		}
		model = short
	}
	return model
}

// shortName drops the maker, brand, memory size and form factor from a product
// name: "NVIDIA A100-SXM4-80GB" is A100, and "NVIDIA GeForce RTX 4070 Ti" is RTX-4070-Ti.
func shortName(product string) string {
	if strings.HasPrefix(product, "[") { // "[N/A]" and the like
		return ""
	}
	var kept []string
	numbered := false
	for _, word := range strings.FieldsFunc(product, func(r rune) bool { return r == ' ' || r == '-' }) {
		switch upper := strings.ToUpper(word); {
		case slices.Contains([]string{"NVIDIA", "TESLA", "GEFORCE", "QUADRO", "GRID"}, upper):
		case !numbered || slices.Contains([]string{"TI", "SUPER", "ADA"}, upper):
			kept = append(kept, word)
			numbered = numbered || strings.ContainsAny(word, "0123456789")
		}
	}
	return strings.Join(kept, "-")
}
