package machine

import (
	"context"
	"encoding/xml"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// nvidiaMajor is fixed in the driver. A card's minor number, the N of /dev/nvidiaN, need not be its index.
const nvidiaMajor = 195

// nvidiaCards returns the device files of each card that NVIDIA's driver has, by PCI address, with /dev/nvidiaN first.
// Unlike nvidia-smi it lists the cards that do not answer.
func nvidiaCards(root fs.FS) map[string][]Device {
	cards := map[string][]Device{}
	files, _ := fs.Glob(root, "proc/driver/nvidia/gpus/*/information")
	for _, file := range files {
		if minor, ok := numberAfter(readText(root, file), "Device Minor:"); ok {
			address := path.Base(path.Dir(file))
			drm := drmDevices(root, path.Join("sys/bus/pci/devices", address))
			cards[address] = append([]Device{{Major: nvidiaMajor, Minor: uint32(minor)}}, drm...)
		}
	}
	return cards
}

// prepareNVIDIA loads the modules, and makes the device files, that CUDA, graphics and MIG need beyond nvidia-smi's.
// NVIDIA's libraries would do that at their first use, through a setuid program, which gains nothing in a sandbox.
func (m *Machine) prepareNVIDIA(ctx context.Context, root fs.FS) {
	m.gpus.sharedFile = "/dev/nvidiactl"
	ctx, cancel := context.WithTimeout(ctx, smiTimeout)
	defer cancel()
	for _, c := range m.gpus.cards {
		for _, capability := range c.capabilities {
			_, _ = runTool(ctx, "nvidia-modprobe", "-f", capability)
		}
	}
	// Only the result counts: some distributions leave this to udev, and some drivers have no module for graphics.
	_, _ = runTool(ctx, "nvidia-modprobe", "-u", "-c=0", "-m")
	if _, err := fs.Stat(root, "dev/nvidia-uvm"); err != nil {
		m.warn("CUDA will find no GPU while /dev/nvidia-uvm is missing; install nvidia-modprobe, " +
			"or have this host load the module nvidia_uvm and make that file when it boots")
	}
}

// numberAfter reads the line of text that has a name, white space and a number.
func numberAfter(text, name string) (uint64, bool) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, name); ok && strings.IndexAny(rest, " \t") == 0 {
			n, err := strconv.ParseUint(strings.TrimSpace(rest), 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

// pciAddress turns nvidia-smi's "00000000:3B:00.0" into the kernel's "0000:3b:00.0".
func pciAddress(text string) string {
	var domain, bus, slot, function uint32
	if _, err := fmt.Sscanf(text, "%x:%x:%x.%x", &domain, &bus, &slot, &function); err != nil {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, slot, function)
}

// migReport is the part of "nvidia-smi -q -x" that describes MIG instances. It lacks their UUIDs.
type migReport struct {
	Cards []struct {
		UUID      string `xml:"uuid"`
		Instances []struct {
			Index   int    `xml:"index"`
			GPU     int    `xml:"gpu_instance_id"`
			Compute int    `xml:"compute_instance_id"`
			Memory  string `xml:"fb_memory_usage>total"`
		} `xml:"mig_devices>mig_device"`
	} `xml:"gpu"`
}

// migInstances returns the instances of the cards that are split. To use one, a process opens its card's
// file, and the capabilities of its GPU instance and its compute instance. It leaves out those that it cannot describe.
func migInstances(ctx context.Context, root fs.FS, cards []card) (instances []card) {
	ctx, cancel := context.WithTimeout(ctx, smiTimeout)
	defer cancel()
	listing, _ := runSMI(ctx, "-L")
	uuids := migUUIDs(listing)
	text, _ := runSMI(ctx, "-q", "-x")
	var report migReport
	_ = xml.Unmarshal([]byte(text), &report)
	var major uint32
	for line := range strings.Lines(readText(root, "proc/devices")) {
		if digits, ok := strings.CutSuffix(strings.TrimSpace(line), " nvidia-caps"); ok {
			_, _ = fmt.Sscan(digits, &major)
		}
	}
	minors := readText(root, "proc/driver/nvidia-caps/mig-minors")

	for _, reported := range report.Cards {
		i := slices.IndexFunc(cards, func(c card) bool { return c.uuid == reported.UUID && len(c.devices) > 0 })
		if i < 0 || major == 0 {
			continue
		}
		parent := cards[i]
		for _, instance := range reported.Instances {
			// The driver names a card by its minor number here.
			name := fmt.Sprintf("gpu%d/gi%d", parent.devices[0].Minor, instance.GPU)
			gpu, hasGPU := numberAfter(minors, name+"/access")
			compute, hasCompute := numberAfter(minors, fmt.Sprintf("%s/ci%d/access", name, instance.Compute))
			if !hasGPU || !hasCompute {
				continue
			}
			uuid := uuids[parent.uuid][instance.Index]
			dir := fmt.Sprintf("/proc/driver/nvidia/capabilities/gpu%d/mig/gi%d", parent.devices[0].Minor, instance.GPU)
			instances = append(instances, card{
				id:           uuid,
				uuid:         uuid,
				index:        parent.index,
				file:         fmt.Sprintf("/dev/nvidia-caps/nvidia-cap%d", compute),
				memory:       parseMiB(instance.Memory),
				devices:      []Device{parent.devices[0], {major, uint32(gpu)}, {major, uint32(compute)}},
				capabilities: []string{dir + "/access", fmt.Sprintf("%s/ci%d/access", dir, instance.Compute)},
			})
		}
	}
	return instances
}

// migUUIDs reads "nvidia-smi -L", where lines such as "  MIG 3g.20gb Device 0: (UUID: MIG-c6d4f1ef-…)"
// follow their card's. The result is by the card's UUID and the instance's index.
func migUUIDs(listing string) map[string]map[int]string {
	uuids := map[string]map[int]string{}
	ofCard := map[int]string{}
	entry := regexp.MustCompile(`(?:Device +(\d+): +)?\(UUID: ([^)]+)\)`)
	for _, match := range entry.FindAllStringSubmatch(listing, -1) {
		if index, err := strconv.Atoi(match[1]); err == nil {
			ofCard[index] = match[2]
		} else {
			ofCard = map[int]string{}
			uuids[match[2]] = ofCard
		}
	}
	return uuids
}

// parseMiB returns the bytes in a size such as "15360 MiB", or zero.
func parseMiB(text string) int64 {
	digits, _ := strings.CutSuffix(text, " MiB")
	size, _ := strconv.ParseUint(digits, 10, 32)
	return int64(size) << 20
}
