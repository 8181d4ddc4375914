// Package sizeflag reads sizes on a command line. Other tools count a bare number in
// megabytes, and Billet in bytes, so a small one is refused as a likely mistake.
package sizeflag

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/billet-sched/billet/internal/text/bytesize"
	"github.com/billet-sched/billet/pkg/api"
)

// Parse reads a number of bytes. A size below 1Mi, other than 0, needs its unit.
func Parse(text string) (api.Quantity, error) {
	size, err := api.ParseQuantity(api.Memory, text)
	if err == nil && bytesize.TooSmall(int64(size)) && !strings.ContainsFunc(text, unicode.IsLetter) {
		return 0, fmt.Errorf("a number without a unit counts bytes: write %dMi, or %[1]dB if you mean that", size)
	}
	return size, err
}

// DiskWithoutUnit reports whether the values of a host's --capacity give disk as a bare number.
func DiskWithoutUnit(values []string) bool {
	for item := range strings.SplitSeq(strings.Join(values, ","), ",") {
		if name, amount, _ := strings.Cut(item, "="); strings.TrimSpace(name) == api.Disk {
			return !strings.ContainsAny(amount, "BkKMGTP")
		}
	}
	return false
}

// ParseCapacity reads the values of a host's --capacity.
func ParseCapacity(values []string) (api.Resources, error) {
	capacity, err := api.ParseResources(strings.Join(values, ","))
	if err != nil {
		return nil, err
	}
	if err := bytesize.CheckMemory(int64(capacity[api.Memory])); err != nil {
		return nil, fmt.Errorf("memory: %w", err)
	}
	return capacity, nil
}
