package api

import (
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// decimal is digits × 10^exponent, held exactly: a float would round 0.001 cores
// or a large count of bytes.
type decimal struct {
	negative bool
	digits   uint64
	exponent int
}

// maxExponent covers every float64, and bounds the loops in times.
const maxExponent = 400

// cutDecimal reads a number such as 4, -0.5 or 1e9 from the start of text. It
// fails on one with more significant digits than 64 bits hold.
func cutDecimal(text string) (d decimal, rest string, ok bool) {
	d.negative, rest = cutSign(text)
	whole, rest := cutDigits(rest)
	var fraction string
	if strings.HasPrefix(rest, ".") {
		fraction, rest = cutDigits(rest[1:])
	}
	if whole == "" && fraction == "" {
		return d, text, false
	}
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > maxExponent {
		return d, text, false
	}
	d.exponent = -len(fraction)
	if fraction == "" {
		significant := strings.TrimRight(whole, "0")
		d.exponent = min(len(whole)-len(significant), 2*maxExponent)
		whole = significant
	}
	for _, part := range [...]string{whole, fraction} {
		for i := range len(part) {
			if d.digits > (math.MaxUint64-9)/10 {
				return d, text, false
			}
			d.digits = d.digits*10 + uint64(part[i]-'0')
		}
	}
	if rest != "" && (rest[0] == 'e' || rest[0] == 'E') {
		_, unsigned := cutSign(rest[1:])
		if power, after := cutDigits(unsigned); power != "" {
			n, err := strconv.Atoi(rest[1 : len(rest)-len(after)])
			if err != nil || n < -maxExponent || n > maxExponent {
				return d, text, false
			}
			d.exponent += n
			rest = after
		}
	}
	return d, rest, true
}

func cutSign(text string) (negative bool, rest string) {
	if text != "" && (text[0] == '-' || text[0] == '+') {
		return text[0] == '-', text[1:]
	}
	return false, text
}

func cutDigits(text string) (digits, rest string) {
	i := 0
	for i < len(text) && '0' <= text[i] && text[i] <= '9' {
		i++
	}
	return text[:i], text[i:]
}

// times returns d × factor without its fraction, and whether there was none. A
// product that does not fit is not ok.
func (d decimal) times(factor Quantity) (product Quantity, exact, ok bool) {
	hi, lo := bits.Mul64(d.digits, uint64(factor))
	exact = true
	for e := d.exponent; e < 0 && hi|lo != 0; e++ {
		var remainder uint64
		lo, remainder = bits.Div64(hi%10, lo, 10)
		hi /= 10
		exact = exact && remainder == 0
	}
	for e := d.exponent; e > 0 && hi == 0 && lo != 0; e-- {
		hi, lo = bits.Mul64(lo, 10)
	}
	if hi != 0 || lo > math.MaxInt64 {
		return 0, false, false
	}
	if d.negative {
		return -Quantity(lo), exact, true
	}
	return Quantity(lo), exact, true
}

// parseExact returns the number in text times factor, if that is a whole number.
func parseExact(text string, factor Quantity) (Quantity, bool) {
	d, rest, ok := cutDecimal(text)
	if !ok || rest != "" {
		return 0, false
	}
	product, exact, ok := d.times(factor)
	return product, exact && ok
}

// parseFinite reads a decimal number. ParseFloat alone would also take Inf,
// NaN, hexadecimal and underscores.
func parseFinite(text string) (float64, bool) {
	if strings.Trim(text, "0123456789+-.eE") != "" {
		return 0, false
	}
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil
}

// thousandths writes n/1000 with no more decimals than it needs.
func thousandths(n Quantity) string {
	sign := ""
	abs := uint64(n)
	if n < 0 {
		sign = "-"
		abs = -abs
	}
	text := sign + strconv.FormatUint(abs/1000, 10)
	if abs%1000 == 0 {
		return text
	}
	return text + "." + strings.TrimRight(strconv.FormatUint(1000+abs%1000, 10)[1:], "0")
}
