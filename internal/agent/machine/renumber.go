package machine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// identity names a card for as long as it exists, whatever becomes of the others.
func (c card) identity() string { return cmp.Or(c.uuid, c.id) }

// KeepDevices renumbers the cards so that each device in use keeps the card that it had, and no
// other device gets that card. earlier is what the last call on this host returned, or nil.
//
// Devices are offered from 0 without a gap, so this can lower the host's capacity.
func (m *Machine) KeepDevices(inUse []int, earlier map[int]string) (identities map[int]string) {
	identities = map[int]string{}
	free := slices.Clone(m.gpus.cards)
	kept := map[int]card{}
	for _, device := range inUse {
		had := func(c card) bool { return c.identity() == earlier[device] }
		if earlier == nil && !m.gpus.restricted {
			// An agent that kept no record numbered the cards as nvidia-smi does.
			had = func(c card) bool { return c.index == device }
		}
		if i := slices.IndexFunc(free, had); i >= 0 {
			kept[device] = free[i]
			free = slices.Delete(free, i, i+1)
		} else if identity, ok := earlier[device]; ok {
			// The card may answer again at the next start.
			identities[device] = identity
		}
	}

	m.gpus.cards = nil
	m.gpus.withheld = maps.Clone(kept)
	for device := 0; ; device++ {
		c, ok := kept[device]
		if !ok && len(free) == 0 {
			break
		}
		if !ok {
			c = free[0]
			free = free[1:]
		}
		delete(m.gpus.withheld, device)
		m.gpus.cards = append(m.gpus.cards, c)
		identities[device] = c.identity()
	}
	for _, device := range slices.Sorted(maps.Keys(m.gpus.withheld)) {
		identities[device] = kept[device].identity()
		m.Host.Capacity[api.GPU] = min(m.Host.Capacity[api.GPU], api.Quantity(len(m.gpus.cards))*api.Device)
		m.warn("GPU %s is in use as device %d, and an earlier card is gone, "+
			"so it is not offered until the agent is restarted after that work has ended",
			identities[device], device)
	}
	return identities
}
