package dashboard

import (
	"cmp"
	"fmt"
	"html/template"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
)

// templateFuncs are the templates' functions.
var templateFuncs = template.FuncMap{
	"amount": amount, "amounts": amounts, "clip": clip, "command": phrase.Command, "counted": groupedCount, "number": number,
	"percent": percent, "ranFor": ranFor, "visible": visible, "svgPercent": svgPercent,
	"ago":   func(t time.Time) string { return roughDuration(time.Since(t)) + " ago" },
	"minus": func(a, b int) int { return a - b },
}

// visible spells out control characters, direction overrides and invalid UTF-8, so
// that a user's text can neither hide nor reorder what is around it.
func visible(text string) string {
	var b strings.Builder
	done := 0
	for at := 0; at < len(text); {
		if c := text[at]; ' ' <= c && c <= '~' || c == '\n' || c == '\t' {
			at++
			continue
		}
		r, size := utf8.DecodeRuneInString(text[at:])
		// Emoji and some scripts are written with the two joiners.
		if legible := strconv.IsGraphic(r) || r == '\u200c' || r == '\u200d'; !legible || size == 1 {
			b.WriteString(text[done:at])
			b.WriteString(strings.Trim(strconv.Quote(text[at:at+size]), `"`))
			done = at + size
		}
		at += size
	}
	if done == 0 {
		return text
	}
	return b.String() + text[done:]
}

func clip(most int, text string) string {
	for at := range text {
		most--
		if most < 0 {
			return text[:at] + "…"
		}
	}
	return text
}

// number groups the digits of a count.
func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

// groupedCount is phrase.Counted with the digits grouped.
func groupedCount(n int, noun string) string { return number(n) + " " + phrase.Plural(n, noun) }

// percent rounds to a whole number, but gives 0% and 100% only for exactly those.
func percent(fraction float64) string {
	whole := math.Round(100 * fraction)
	if 0 < fraction && fraction < 1 {
		whole = min(max(whole, 1), 99)
	}
	return strconv.FormatFloat(whole, 'f', 0, 64) + "%"
}

// svgPercent is a place or a length in a drawing. The policy forbids inline styles, so
// bars are SVG, whose attributes take percentages.
func svgPercent(fraction float64) string { return fmt.Sprintf("%.2f%%", 100*min(max(fraction, 0), 1)) }

// amount writes a quantity briefly.
func amount(resource string, q api.Quantity) string { return rounded(resource, float64(q)) }

// rounded takes a float, since the sum of a large pool's capacities need not fit a Quantity.
func rounded(resource string, value float64) string {
	unit := ""
	switch resource {
	case api.CPU, api.GPU:
		value /= float64(api.Core)
		if value < 10 {
			return strconv.FormatFloat(value, 'f', -1, 64)
		}
	case api.Memory, api.Disk:
		if resource == api.Disk && value < 1<<20 {
			break // It is a count.
		}
		for _, larger := range []string{"Ki", "Mi", "Gi", "Ti", "Pi"} {
			if value >= 1024 {
				value /= 1024
				unit = larger
			}
		}
	}
	if 100 <= value && value < math.MaxInt32 {
		return number(int(math.Round(value))) + unit
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + unit
}

func amounts(r api.Resources) string {
	var items []string
	for _, name := range resourceNames(r) {
		items = append(items, name+" "+amount(name, r[name]))
	}
	return strings.Join(items, ", ")
}

// resourceNames lists those with an amount: cpu, memory and gpu, then the rest by name.
func resourceNames[N api.Quantity | float64](r map[string]N) []string {
	rank := func(name string) int { return slices.Index([]string{api.GPU, api.Memory, api.CPU}, name) }
	names := slices.SortedFunc(maps.Keys(r), func(a, b string) int { return cmp.Or(rank(b)-rank(a), cmp.Compare(a, b)) })
	return slices.DeleteFunc(names, func(name string) bool { return r[name] == 0 })
}

// roughDuration writes a time in its largest unit.
func roughDuration(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(0, d/time.Second))
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

// ranFor is the time from a start, if there was one, to an end or to now.
func ranFor(started, ended *time.Time) string {
	if started == nil {
		return ""
	}
	d := max(0, cmp.Or(ended, new(time.Now())).Sub(*started))
	if d < 10*time.Second && ended != nil {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return api.Duration(d.Round(time.Second)).String()
}
