package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// The variables that choose among NVIDIA's cards, and among AMD's.
const (
	cudaVariable = "CUDA_VISIBLE_DEVICES"
	rocrVariable = "ROCR_VISIBLE_DEVICES"
)

// card is one GPU.
type card struct {
	// id is how its vendor's variable names the card, for a process that can open all cards.
	id   string
	uuid string
	name string
	// index is nvidia-smi's, or ROCm's.
	index int
	// file is the path of a device file that is this card's alone, if that is known.
	file string
	// address is on the PCI bus. memory is in bytes, or zero if unknown.
	address string
	memory  int64
	// devices are the files that a process needs for this card and for no other, if they are known.
	devices []Device
	// capabilities are the paths in /proc that describe a MIG instance's device files.
	capabilities []string
	// integrated cards are part of the host's processor.
	integrated bool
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
	// amd means that the cards are AMD's. A host offers those of one vendor.
	amd bool
	// devices are the files of all that vendor's cards, on offer or not.
	devices []Device
	// sharedFile is the path of a device file that every user of a card on offer opens, if that is known.
	sharedFile string
}

func (g gpus) vendor() string {
	if g.amd {
		return "amd"
	}
	return "nvidia"
}

// detectGPUs looks for AMD's cards only if there are none of NVIDIA's.
func (m *Machine) detectGPUs(ctx context.Context, root fs.FS) {
	offered, set := m.Host.Capacity[api.GPU]
	wanted := int((offered + api.Device - 1) / api.Device)
	answered := false
	if !set || wanted > 0 {
		answered = m.detectNVIDIA(ctx, root)
	}
	byAddress := nvidiaCards(root)
	for _, address := range slices.Sorted(maps.Keys(byAddress)) {
		m.gpus.addDevices(byAddress[address])
	}
	switch {
	case !answered && len(byAddress) == 0:
		m.detectAMD(amdCards(root), wanted)
	case len(byAddress) > 0 && (len(m.gpus.cards) > 0 || wanted > 0):
		m.prepareNVIDIA(ctx, root)
	}
	if set {
		m.offerGPUs(wanted)
	}
}

// detectNVIDIA reports whether nvidia-smi has listed a card.
func (m *Machine) detectNVIDIA(ctx context.Context, root fs.FS) (answered bool) {
	visible, restricted := os.LookupEnv(cudaVariable)
	m.gpus.restricted = restricted
	if restricted && strings.TrimSpace(visible) == "" {
		return false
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
	// After a boot, it may be nvidia-smi that has loaded the driver.
	byAddress := nvidiaCards(root)
	for i, c := range found.cards {
		if devices, ok := byAddress[c.address]; ok {
			found.cards[i].devices = devices
			found.cards[i].file = fmt.Sprintf("/dev/nvidia%d", devices[0].Minor)
		}
	}
	split := slices.ContainsFunc(found.cards, func(c card) bool { return c.mig })
	m.gpus.partial = len(found.problems) > 0 || split
	switch {
	case !restricted:
		m.gpus.cards = found.cards
	case err == nil:
		if len(found.problems) > 0 {
			visible = m.skipUnresponsive(found.cards, visible)
		}
		m.gpus.cards = m.choose(found.cards, cudaVariable, visible)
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
	if split {
		m.describeInstances(migInstances(ctx, root, found.cards))
	}
	m.leaveOutMIG()
	if m.gpus.partial {
		// CUDA numbers only the cards that it can use, so its indexes may not be nvidia-smi's.
		for i := range m.gpus.cards {
			m.gpus.cards[i].id = m.gpus.cards[i].uuid
		}
	}
	return len(found.cards) > 0
}

// choose returns the cards that a variable of the agent's own names.
func (m *Machine) choose(all []card, variable, visible string) []card {
	chosen, bad := selectCards(all, visible)
	if bad != "" && bad != "-1" {
		m.warn("%s: %q does not name one further card, so it and what follows are ignored", variable, bad)
	}
	return chosen
}

// describeInstances completes the MIG instances on offer, which are known only by their UUIDs.
func (m *Machine) describeInstances(instances []card) {
	for _, instance := range instances {
		m.gpus.addDevices(instance.devices)
		if i := slices.IndexFunc(m.gpus.cards, func(c card) bool { return c.uuid == instance.uuid }); i >= 0 {
			m.gpus.cards[i] = instance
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
		m.warn("the capacity has %d GPUs but the agent's environment allows %d; tasks on the others will see no card", devices, found)
	case found > 0 || m.gpus.partial:
		m.warn("the capacity has %d GPUs but the driver lists %d that can be used; tasks on the others will see no card", devices, found)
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
		if len(matches) != 1 || slices.ContainsFunc(chosen, func(c card) bool { return c.identity() == matches[0].identity() }) {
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

// labels describes what all the cards have in common.
func (g gpus) labels() map[string]string {
	labels := map[string]string{}
	if !slices.ContainsFunc(g.cards, func(c card) bool { return c.uuid != "" || g.amd }) {
		return labels
	}
	labels[LabelGPUVendor] = g.vendor()
	if model := g.model(); model != "" {
		labels[LabelGPUModel] = model
	}
	// Drivers keep a little for themselves, so the size is rounded to the nearest.
	smallest := slices.MinFunc(g.cards, func(a, b card) int { return cmp.Compare(a.memory, b.memory) })
	if gib := (smallest.memory + 1<<29) >> 30; gib > 0 {
		labels[LabelGPUMemory] = strconv.FormatInt(gib, 10)
	}
	return labels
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
		case slices.Contains([]string{"NVIDIA", "TESLA", "GEFORCE", "QUADRO", "GRID", "AMD", "INSTINCT", "RADEON"}, upper):
		case !numbered || slices.Contains([]string{"TI", "SUPER", "ADA"}, upper):
			kept = append(kept, word)
			numbered = numbered || strings.ContainsAny(word, "0123456789")
		}
	}
	return strings.Join(kept, "-")
}
