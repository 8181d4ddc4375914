package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/text/spelling"
)

// The resources that Billet knows by name. Any other name counts whole units.
const (
	CPU    = "cpu"
	Memory = "memory"
	GPU    = "gpu"
	Disk   = "disk"
)

// Core and Device are one CPU and one GPU, in the thousandths that count them.
const (
	Core   Quantity = 1000
	Device Quantity = 1000
)

// Quantity is an amount of one resource: thousandths for cpu and gpu, bytes for
// memory and disk, and whole units for the rest.
type Quantity int64

// Resources maps the names of resources to amounts.
//
// In JSON and MessagePack an amount is written as a plain number of cores,
// devices, bytes or units, and read from that or from text such as "4Gi".
type Resources map[string]Quantity

// ParseResources reads a list such as "cpu=4,memory=8Gi". Empty text is an empty list.
func ParseResources(text string) (Resources, error) {
	r := Resources{}
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		name, amount, found := strings.Cut(item, "=")
		if !found {
			return nil, fmt.Errorf("%s: write NAME=AMOUNT between commas, as in cpu=1.5,memory=8Gi", quote(item))
		}
		name = strings.TrimSpace(name)
		if err := checkResourceName(name); err != nil {
			return nil, err
		}
		if _, twice := r[name]; twice {
			return nil, fmt.Errorf("%s is given twice: keep one", name)
		}
		q, err := ParseQuantity(name, amount)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		r[name] = q
	}
	return r, nil
}

// String writes r as ParseResources reads it: cpu, memory and gpu, then the rest by name.
func (r Resources) String() string {
	items := slices.SortedFunc(maps.Keys(r), func(a, b string) int {
		return cmp.Or(displayRank(a)-displayRank(b), cmp.Compare(a, b))
	})
	for i, name := range items {
		items[i] = name + "=" + r[name].Text(name)
	}
	return strings.Join(items, ",")
}

// knownResources is in the order of display.
var knownResources = []string{CPU, Memory, GPU}

// amount is an entry of Resources.
type amount struct {
	name string
	q    Quantity
}

// appendSorted appends r's entries in the order of their names. Looking up the known
// ones costs a fraction of iterating and sorting, and most tasks have no others.
func (r Resources) appendSorted(to []amount) []amount {
	start := len(to)
	for _, name := range [...]string{CPU, GPU, Memory} {
		if q, present := r[name]; present {
			to = append(to, amount{name, q})
		}
	}
	if len(to)-start == len(r) {
		return to
	}
	to = to[:start]
	for name, q := range r {
		to = append(to, amount{name, q})
	}
	slices.SortFunc(to[start:], func(a, b amount) int { return cmp.Compare(a.name, b.name) })
	return to
}

func displayRank(name string) int {
	if i := slices.Index(knownResources, name); i >= 0 {
		return i
	}
	return len(knownResources)
}

// checkResourceName refuses names that were probably meant as a known resource.
// As custom resources they would leave a task waiting for ever.
func checkResourceName(name string) error {
	if name == CPU || name == Memory || name == GPU {
		return nil
	}
	if err := checkWord("resource name", name, "=,"); err != nil {
		return err
	}
	var meant string
	switch lower := strings.ToLower(name); {
	case slices.Contains([]string{CPU, "cpus", "core", "cores", "vcpu", "vcpus"}, lower):
		meant = CPU
	case slices.Contains([]string{GPU, "gpus", "nvidia.com/gpu"}, lower):
		meant = GPU
	case lower == "mem" || lower == "ram" || len(lower) <= len(Memory)+1 && spelling.Distance(lower, Memory) <= 1:
		meant = Memory
	default:
		return nil
	}
	return fmt.Errorf("%s would be a custom resource: write %s", quote(name), meant)
}
