package fleet

import (
	"iter"
	"slices"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// Amounts is api.Resources in a form that is quick to read and has a fixed order.
type Amounts struct {
	CPU, Memory, GPU api.Quantity
	// Other holds the remaining resources, sorted by name, without zeros.
	Other []Amount
}

// Amount is a quantity of a named resource.
type Amount struct {
	Name     string
	Quantity api.Quantity
}

// AmountsOf converts resources.
func AmountsOf(resources api.Resources) Amounts {
	var a Amounts
	for name, q := range resources {
		a.add(name, q)
	}
	return a
}

// RequestOf is Task.Request as amounts. Most tasks name only the usual resources, which needs no walk over a map.
func RequestOf(t *api.Task) Amounts {
	cpu, hasCPU := t.Resources[api.CPU]
	memory, hasMemory := t.Resources[api.Memory]
	gpu, hasGPU := t.Resources[api.GPU]
	others := len(t.Resources)
	for _, named := range [...]bool{hasCPU, hasMemory, hasGPU} {
		if named {
			others--
		}
	}
	need := Amounts{CPU: cpu, Memory: memory, GPU: gpu}
	if others > 0 {
		need = AmountsOf(t.Resources)
	}
	if !hasCPU {
		need.CPU = api.Core
	}
	return need
}

// Of returns the amount of one resource.
func (a Amounts) Of(name string) api.Quantity {
	switch name {
	case api.CPU:
		return a.CPU
	case api.Memory:
		return a.Memory
	case api.GPU:
		return a.GPU
	}
	if i, found := a.find(name); found {
		return a.Other[i].Quantity
	}
	return 0
}

// All yields the amounts that are not zero: cpu, memory, gpu, then the rest by name.
func (a Amounts) All() iter.Seq2[string, api.Quantity] {
	return func(yield func(string, api.Quantity) bool) {
		for _, e := range [...]Amount{{api.CPU, a.CPU}, {api.Memory, a.Memory}, {api.GPU, a.GPU}} {
			if e.Quantity != 0 && !yield(e.Name, e.Quantity) {
				return
			}
		}
		for _, e := range a.Other {
			if !yield(e.Name, e.Quantity) {
				return
			}
		}
	}
}

// Plus returns the sum of two amounts.
func (a Amounts) Plus(b Amounts) Amounts { return a.plusMultiple(b, 1) }

// Minus returns their difference.
func (a Amounts) Minus(b Amounts) Amounts { return a.plusMultiple(b, -1) }

// Times returns a multiple.
func (a Amounts) Times(n int) Amounts { return Amounts{}.plusMultiple(a, api.Quantity(n)) }

func (a Amounts) plusMultiple(b Amounts, factor api.Quantity) Amounts {
	a.CPU += factor * b.CPU
	a.Memory += factor * b.Memory
	a.GPU += factor * b.GPU
	if len(b.Other) > 0 {
		a.Other = slices.Clone(a.Other)
	}
	for _, e := range b.Other {
		a.add(e.Name, factor*e.Quantity)
	}
	return a
}

// Equal reports whether every amount is the same.
func (a Amounts) Equal(b Amounts) bool {
	return a.CPU == b.CPU && a.Memory == b.Memory && a.GPU == b.GPU && slices.Equal(a.Other, b.Other)
}

// IsZero reports whether there is nothing of any resource.
func (a Amounts) IsZero() bool { return a.CPU == 0 && a.Memory == 0 && a.GPU == 0 && len(a.Other) == 0 }

// Resources converts back, leaving out zeros.
func (a Amounts) Resources() api.Resources {
	resources := api.Resources{}
	for name, q := range a.All() {
		resources[name] = q
	}
	return resources
}

func (a Amounts) find(name string) (int, bool) {
	return slices.BinarySearchFunc(a.Other, name, func(e Amount, name string) int { return strings.Compare(e.Name, name) })
}

func (a *Amounts) add(name string, q api.Quantity) {
	switch name {
	case api.CPU:
		a.CPU += q
	case api.Memory:
		a.Memory += q
	case api.GPU:
		a.GPU += q
	default:
		i, found := a.find(name)
		if !found {
			a.Other = slices.Insert(a.Other, i, Amount{Name: name})
		}
		a.Other[i].Quantity += q
		if a.Other[i].Quantity == 0 {
			a.Other = slices.Delete(a.Other, i, i+1)
		}
	}
}
