package machine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// Device is the number of a character device.
type Device struct {
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

func (d Device) String() string { return fmt.Sprintf("%d:%d", d.Major, d.Minor) }

// drmDevices returns what /dev/dri has for the device in a directory of sysfs.
func drmDevices(root fs.FS, dir string) (devices []Device) {
	files, _ := fs.Glob(root, path.Join(dir, "drm/*/dev"))
	for _, file := range files {
		var d Device
		if _, err := fmt.Sscanf(readText(root, file), "%d:%d", &d.Major, &d.Minor); err == nil && !slices.Contains(devices, d) {
			devices = append(devices, d)
		}
	}
	return devices
}

// readText returns nothing for a file that cannot be read.
func readText(root fs.FS, file string) string {
	text, _ := fs.ReadFile(root, file)
	return strings.TrimSpace(string(text))
}

// addDevices adds to the device files of the host's cards.
func (g *gpus) addDevices(devices []Device) {
	for _, d := range devices {
		if !slices.Contains(g.devices, d) {
			g.devices = append(g.devices, d)
		}
	}
}

// held returns the cards of the scheduler's devices. One that was not detected is taken for the
// card of that index, unless that could be the wrong one, and is then left out.
func (g gpus) held(devices []int) (cards []card) {
	for _, device := range devices {
		withheld, isWithheld := g.withheld[device]
		switch {
		case isWithheld:
			cards = append(cards, withheld)
		case device >= 0 && device < len(g.cards):
			cards = append(cards, g.cards[device])
		case !g.restricted && !g.partial:
			cards = append(cards, card{id: strconv.Itoa(device), index: device})
		}
	}
	return cards
}

// CheckGPUDevices returns an error unless the device files of every GPU on offer are known.
// Hiding the others could otherwise take its own card from a task.
func (m *Machine) CheckGPUDevices() error {
	if len(m.gpus.cards) == 0 && m.Host.Capacity[api.GPU] > 0 {
		return errors.New("the GPUs in --capacity were not detected")
	}
	for _, c := range m.gpus.cards {
		if len(c.devices) == 0 {
			return fmt.Errorf("the driver does not say which device files GPU %s has", c.identity())
		}
	}
	return nil
}

// SharedGPUFile returns the path of a device file that a process opens to use any card on offer, or "".
func (m *Machine) SharedGPUFile() string {
	if m.Host.Capacity[api.GPU] == 0 {
		return ""
	}
	return m.gpus.sharedFile
}

// OtherGPUDevices returns the device files of all the host's GPUs, on offer or not, but for those
// that a holder of the given devices needs. Files that all cards share, such as /dev/kfd, are not among them.
func (m *Machine) OtherGPUDevices(devices []int) []Device {
	others := slices.Clone(m.gpus.devices)
	for _, own := range m.gpus.held(devices) {
		others = slices.DeleteFunc(others, func(d Device) bool { return slices.Contains(own.devices, d) })
	}
	return others
}

// CDINames returns, for each card of the devices, what to look for in the specs of the Container Device Interface, best first:
// its name by UUID, and the path of its device file. Its name by index is a last resort, since a spec may number cards its own way.
func (m *Machine) CDINames(devices []int) (names [][]string) {
	kind := m.gpus.vendor() + ".com/gpu="
	for _, c := range m.gpus.held(devices) {
		var aliases []string
		if c.uuid != "" {
			aliases = append(aliases, kind+c.uuid)
		}
		names = append(names, slices.Compact(append(aliases, cmp.Or(c.file, kind+c.id))))
	}
	return names
}

// GPUEnvironment returns the variables that tell the holder of the devices which cards to use.
// alone says that it can open no other card, and then the drivers number its own from 0, in the host's order.
func (m *Machine) GPUEnvironment(devices []int, alone bool) map[string]string {
	cards := m.gpus.held(devices)
	if alone {
		slices.SortStableFunc(cards, func(a, b card) int { return cmp.Compare(a.index, b.index) })
	}
	var visible, ordinals, identities []string
	for i, c := range cards {
		ordinal := strconv.Itoa(i)
		ordinals = append(ordinals, ordinal)
		identities = append(identities, c.identity())
		if alone && c.id != c.uuid {
			c.id = ordinal
		}
		visible = append(visible, c.id)
	}
	env := map[string]string{
		cudaVariable: strings.Join(visible, ","),
		// This is the order that nvidia-smi shows.
		"CUDA_DEVICE_ORDER": "PCI_BUS_ID",
	}
	if len(identities) > 0 {
		env["BILLET_GPU_IDS"] = strings.Join(identities, ",")
	}
	if m.gpus.amd {
		// HIP reads this variable too, and counts in it only the cards that ROCm's runtime shows.
		env[cudaVariable] = strings.Join(ordinals, ",")
	}
	if m.gpus.amd && !alone {
		// Ray, and so vLLM, refuses to start with ROCm's variable unless HIP's is set as well.
		env[rocrVariable] = strings.Join(visible, ",")
		env["HIP_VISIBLE_DEVICES"] = env[cudaVariable]
	}
	return env
}
