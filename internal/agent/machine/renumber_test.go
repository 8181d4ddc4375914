package machine

import (
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

func TestDevicesInUseKeepTheirCards(t *testing.T) {
	for name, c := range map[string]struct {
		cards   string
		inUse   []int
		earlier map[int]string
		// want names the cards of devices 0 to 3.
		want    string
		offered api.Quantity
	}{
		"nothing runs":             {"acd", nil, map[int]string{0: "a", 1: "b", 2: "c", 3: "d"}, "a,c,d", 3},
		"a free card fills in":     {"acd", []int{2, 2}, map[int]string{0: "a", 1: "b", 2: "c", 3: "d"}, "a,d,c", 3},
		"the last is withheld":     {"acd", []int{3}, map[int]string{0: "a", 1: "b", 2: "c", 3: "d"}, "a,c,d", 2},
		"a card comes back":        {"abcd", []int{1}, map[int]string{0: "a", 1: "d", 2: "c"}, "a,d,b,c", 4},
		"the card in use is gone":  {"acd", []int{1, 2}, map[int]string{0: "a", 1: "b", 2: "c", 3: "d"}, "a,d,c", 3},
		"there is no record of it": {"acd", []int{2}, nil, "a,d,c", 3},
	} {
		m := &Machine{Host: api.Host{Capacity: api.Resources{api.GPU: api.Quantity(len(c.cards)) * api.Device}}, gpus: gpus{partial: true}}
		for _, letter := range c.cards {
			m.gpus.cards = append(m.gpus.cards, card{id: string(letter), uuid: string(letter), index: int(letter - 'a')})
		}
		identities := m.KeepDevices(c.inUse, c.earlier)
		if got := m.GPUEnvironment([]int{0, 1, 2, 3}, false)[cudaVariable]; got != c.want || m.Host.Capacity[api.GPU] != c.offered*api.Device {
			t.Errorf("%s: the devices are %s, with the capacity %v", name, got, m.Host.Capacity)
		}
		for _, device := range c.inUse {
			if identities[device] != m.GPUEnvironment([]int{device}, false)[cudaVariable] {
				t.Errorf("%s: it would remember %v", name, identities)
			}
		}
	}
}
