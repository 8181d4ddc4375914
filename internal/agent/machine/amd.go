package machine

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
)

// kfdNodes has a directory for each processor that AMD's compute driver knows, numbered from 0.
const kfdNodes = "sys/class/kfd/kfd/topology/nodes"

// amdCards returns the GPUs in the order in which ROCm numbers them. Like ROCm it skips those
// that this process's cgroup or container keeps from it. A partition of a card counts as a card.
func amdCards(root fs.FS) (cards []card) {
	nodes, _ := fs.ReadDir(root, kfdNodes)
	for number := range nodes {
		node := path.Join(kfdNodes, strconv.Itoa(number))
		properties := readText(root, path.Join(node, "properties"))
		property := func(name string) uint64 {
			value, _ := numberAfter(properties, name)
			return value
		}
		render := fmt.Sprintf("renderD%d", property("drm_render_minor"))
		if _, err := fs.Stat(root, path.Join("dev/dri", render)); err != nil || property("simd_count") == 0 {
			continue
		}
		dir := path.Join("sys/class/drm", render, "device")
		// The driver reports a northbridge voltage only for the graphics of a desktop's or laptop's processor.
		northbridge, _ := fs.Glob(root, path.Join(dir, "hwmon/*/in1_label"))
		c := card{
			id:         strconv.Itoa(len(cards)),
			file:       "/dev/dri/" + render,
			index:      len(cards),
			name:       cmp.Or(readText(root, path.Join(dir, "product_name")), gfxName(property("gfx_target_version"))),
			memory:     videoMemory(root, node),
			devices:    drmDevices(root, dir),
			integrated: property("cpu_cores_count") > 0 || len(northbridge) > 0 && readText(root, northbridge[0]) == "vddnb",
		}
		if unique := property("unique_id"); unique != 0 {
			c.uuid = fmt.Sprintf("GPU-%016x", unique)
		}
		cards = append(cards, c)
	}
	return withoutSharedUUIDs(cards)
}

// withoutSharedUUIDs is for the drivers that give all partitions of a card the same UUID, which then names none.
func withoutSharedUUIDs(cards []card) []card {
	bearers := map[string]int{}
	for _, c := range cards {
		bearers[c.uuid]++
	}
	for i, c := range cards {
		if bearers[c.uuid] > 1 {
			cards[i].uuid = ""
		}
	}
	return cards
}

// gfxName names an instruction set as compilers do: 90010 is gfx90a. Drivers before Linux 5.15 give no version.
func gfxName(version uint64) string {
	if version == 0 {
		return ""
	}
	return fmt.Sprintf("gfx%d%x%x", version/10000, version/100%100, version%100)
}

// videoMemory sums a node's banks, but for those of the host's own memory.
func videoMemory(root fs.FS, node string) (bytes int64) {
	const public, private = 1, 2
	banks, _ := fs.Glob(root, path.Join(node, "mem_banks/*/properties"))
	for _, bank := range banks {
		properties := readText(root, bank)
		if heap, _ := numberAfter(properties, "heap_type"); heap == public || heap == private {
			size, _ := numberAfter(properties, "size_in_bytes")
			bytes += int64(size)
		}
	}
	return bytes
}

// detectAMD offers the discrete cards. An integrated GPU is offered only if the agent's environment names it,
// or if it is all that the wanted number of devices can mean.
// A host that has no other, and does not offer it, counts as one without GPUs.
func (m *Machine) detectAMD(all []card, wanted int) {
	cards := slices.DeleteFunc(slices.Clone(all), func(c card) bool { return c.integrated })
	discrete := len(cards) > 0
	if !discrete && wanted > 0 && wanted <= len(all) {
		cards = all
	}
	variable := rocrVariable
	if _, set := os.LookupEnv(variable); !set && len(cards) > 0 {
		variable = cudaVariable
	}
	visible, restricted := os.LookupEnv(variable)
	if restricted {
		cards = m.choose(all, variable, visible)
	}
	if !discrete && len(cards) == 0 {
		return
	}
	m.gpus = gpus{amd: true, cards: cards, restricted: restricted, partial: true, sharedFile: "/dev/kfd"}
	for _, c := range all {
		m.gpus.addDevices(c.devices)
	}
}
