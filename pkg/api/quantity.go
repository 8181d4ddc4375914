package api

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// The largest amounts. Both survive a reader that holds numbers as float64, and
// leave room to add up a thousand of them.
const (
	maxWhole       Quantity = 1 << 53
	maxThousandths Quantity = 1e9 * 1000
)

type unit struct {
	name   string
	factor Quantity
}

// units are the suffixes of memory, disk and custom resources, largest first.
var units = [...]unit{
	{"Pi", 1 << 50}, {"P", 1e15}, {"Ti", 1 << 40}, {"T", 1e12}, {"Gi", 1 << 30}, {"G", 1e9},
	{"Mi", 1 << 20}, {"M", 1e6}, {"Ki", 1 << 10}, {"k", 1e3},
}

func fractional(resource string) bool { return resource == CPU || resource == GPU }

// one is what the number 1 means for a resource.
func one(resource string) Quantity {
	if fractional(resource) {
		return 1000
	}
	return 1
}

func largest(resource string) Quantity {
	if fractional(resource) {
		return maxThousandths
	}
	return maxWhole
}

// ParseQuantity reads an amount of a resource, such as "500m" or "1.5" of cpu
// or gpu, and "4Gi" or "4G" of any other. A fraction of a binary unit, such as
// "1.1Gi", is rounded up to a whole number; nothing else is rounded.
func ParseQuantity(resource, text string) (Quantity, error) {
	q, err := parseAmount(resource, strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("%s: %w", quote(text), err)
	}
	return q, nil
}

func parseAmount(resource, text string) (Quantity, error) {
	d, suffix, ok := cutDecimal(text)
	switch {
	case !ok && fractional(resource):
		return 0, errors.New("write a number such as 2, 0.5 or 500m")
	case !ok:
		return 0, errors.New("write a number such as 512, 512Mi or 4Gi")
	case strings.ContainsAny(suffix, ",_'."):
		return 0, errors.New("write a fraction with a point, as in 1.5, and no separators between thousands")
	case d.negative && d.digits != 0:
		return 0, errNegative
	}
	number := text[:len(text)-len(suffix)]
	suffix = strings.TrimSpace(suffix)
	factor, err := unitFactor(resource, number, suffix)
	if err != nil {
		return 0, err
	}
	q, exact, ok := d.times(factor)
	if ok && !exact && q <= maxWhole && strings.Contains(suffix, "i") {
		q++
		exact = true
	}
	switch {
	case !ok || q > largest(resource):
		return 0, errTooLarge(resource)
	case exact:
		return q, nil
	case fractional(resource):
		return 0, errors.New("use at most three decimals: the smallest step is 0.001, or 1m")
	case resource == Memory || resource == Disk:
		return 0, errors.New("not a whole number of bytes: use a unit such as Mi or Gi")
	}
	return 0, errors.New("use a whole number: only cpu and gpu come in fractions")
}

var errNegative = errors.New("an amount cannot be negative")

func errTooLarge(resource string) error {
	return fmt.Errorf("too large: the most is %s", largest(resource).Text(resource))
}

// unitFactor says what suffix multiplies by. The number is only for the remedy.
func unitFactor(resource, number, suffix string) (Quantity, error) {
	switch {
	case suffix == "":
		return one(resource), nil
	case fractional(resource) && suffix == "m":
		return 1, nil
	case fractional(resource):
		return 0, errors.New("use a plain number, or m for thousandths, as in 2, 0.5 or 500m")
	case suffix == "B":
		return 1, nil
	}
	name := strings.TrimSuffix(suffix, "B")
	if name == "K" {
		name = "k"
	}
	for _, u := range units {
		if u.name == name {
			return u.factor, nil
		}
	}
	// In the wrong case, m could be milli and b could be bits, so nothing is guessed.
	name = strings.TrimSuffix(strings.ToLower(suffix), "b")
	for i, u := range units {
		if !strings.EqualFold(u.name, name) {
			continue
		}
		number = clip(number)
		if strings.HasSuffix(name, "i") {
			return 0, fmt.Errorf("units are case-sensitive: write %s%s", number, u.name)
		}
		return 0, fmt.Errorf("units are case-sensitive: write %s%s or %s%s", number, u.name, number, units[i-1].name)
	}
	return 0, errors.New("use a unit such as Mi or Gi")
}

// Text writes q in the shortest form that ParseQuantity reads back exactly.
func (q Quantity) Text(resource string) string {
	plain := strconv.FormatInt(int64(q), 10)
	switch {
	case resource == CPU && 0 < q && q < Core:
		return plain + "m"
	case fractional(resource):
		return thousandths(q)
	case resource != Memory && q < 1e6:
		// Small amounts of a custom resource are counts, and 1024 seats are not 1Ki.
		return plain
	}
	best := ""
	for _, u := range units {
		// Two decimals at most: 1.25Gi reads well, but 1.125Gi no better than 1152Mi.
		hundredths := q % u.factor * 100
		if q < u.factor || q > maxWhole || hundredths%u.factor != 0 {
			continue
		}
		text := thousandths(q/u.factor*1000+hundredths/u.factor*10) + u.name
		if best == "" || len(text) < len(best) {
			best = text
		}
	}
	if best == "" || len(best) > len(plain) {
		return plain
	}
	return best
}
