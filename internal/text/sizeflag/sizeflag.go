// Package sizeflag reads sizes on a command line. Other tools count a bare number in
// megabytes, and Billet in bytes, so a small one is refused as a slip.
package sizeflag

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/billet-sched/billet/pkg/api"
)

const least = 1 << 20

// Parse reads a number of bytes. A size below 1Mi, other than 0, needs its unit.
func Parse(text string) (api.Quantity, error) {
	size, err := api.ParseQuantity(api.Memory, text)
	if err == nil && 0 < size && size < least && !strings.ContainsFunc(text, unicode.IsLetter) {
		return 0, fmt.Errorf("a number without a unit counts bytes: write %dMi, or %[1]dB if you mean that", size)
	}
	return size, err
}

// ParseCapacity reads the values of a host's --capacity.
func ParseCapacity(values []string) (api.Resources, error) {
	capacity, err := api.ParseResources(strings.Join(values, ","))
	if memory := capacity[api.Memory]; 0 < memory && memory < least {
		return nil, fmt.Errorf("memory: %d bytes are too few for any program: give at least 1Mi, or if you meant megabytes, write %[1]dMi", memory)
	}
	return capacity, err
}
