package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// orDash keeps an empty cell from shifting the columns for awk and cut.
func orDash(text string) string { return cmp.Or(text, "-") }

func clipped(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

func numbers(list []int) string {
	words := make([]string, len(list))
	for i, n := range list {
		words[i] = strconv.Itoa(n)
	}
	return strings.Join(words, ",")
}

func pairs(m map[string]string) string {
	names := slices.Sorted(maps.Keys(m))
	for i, name := range names {
		names[i] = name + "=" + m[name]
	}
	return strings.Join(names, ",")
}

func optionalText(n *int) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(*n)
}

func timeText(t *time.Time) string {
	if t == nil {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// runTime is how long a task's latest attempt ran, or has been running.
func runTime(t api.TaskStatus) string {
	end := time.Now()
	switch {
	case t.Started == nil:
		return ""
	case t.Ended != nil:
		end = *t.Ended
	case t.State != api.Running:
		return ""
	}
	return timeBetween(*t.Started, end)
}

func timeBetween(start, end time.Time) string {
	d := max(0, end.Sub(start))
	if d < time.Minute {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return api.Duration(d.Round(time.Second)).String()
}

// amount writes a quantity briefly. Memory and disk are rounded, since a detected
// capacity is seldom a whole number of any large unit.
func amount(resource string, q api.Quantity) string {
	if resource != api.Memory && resource != api.Disk || q < 1<<20 {
		return q.Text(resource)
	}
	value := float64(q) / (1 << 20)
	unit := "Mi"
	for _, larger := range []string{"Gi", "Ti"} {
		if value >= 1024 {
			value /= 1024
			unit = larger
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + unit
}

// outcomeText says how a task ended, to follow its id.
func outcomeText(state api.TaskState, reason string) string {
	verb := string(state)
	if state == api.Cancelled || state == api.Lost {
		verb = "was " + verb
	}
	switch {
	case reason == "":
		return verb
	case strings.HasPrefix(reason, string(state)+" "): // as in "cancelled by ann"
		return "was " + reason
	}
	return verb + ": " + reason
}

// stateCounts writes how many tasks are in each state, in the order of taskStates.
func stateCounts(counts map[api.TaskState]int) string {
	var words []string
	for _, state := range taskStates {
		if n := counts[state]; n > 0 {
			words = append(words, fmt.Sprintf("%d %s", n, state))
		}
	}
	return strings.Join(words, ", ")
}

func total(counts map[api.TaskState]int) (n int) {
	for _, count := range counts {
		n += count
	}
	return n
}

// statusDetail is the REASON column for a task or an array.
func statusDetail(t api.TaskStatus) string {
	var parts []string
	if t.Counts != nil {
		parts = append(parts, stateCounts(t.Counts))
	}
	if t.Reserved != "" {
		parts = append(parts, "has reserved "+t.Reserved)
	}
	if t.ExpectedStart != nil {
		parts = append(parts, "starts by "+timeText(t.ExpectedStart))
	}
	if t.Reason != "" {
		parts = append(parts, t.Reason)
	}
	return strings.Join(parts, "; ")
}

func nonZeroText[T int | uint64](n T) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}

func reasonSuffix(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + reason
}

// keyValues writes the fields that have a value, as NAME=VALUE.
func keyValues(fields [][2]string) (words []string) {
	for _, field := range fields {
		if field[1] != "" {
			words = append(words, field[0]+"="+field[1])
		}
	}
	return words
}

// countStates counts an array as its tasks.
func countStates(tasks []api.TaskStatus) map[api.TaskState]int {
	counts := map[api.TaskState]int{}
	for _, t := range tasks {
		if t.Counts == nil && t.State != "" {
			counts[t.State]++
		}
		for state, n := range t.Counts {
			counts[state] += n
		}
	}
	return counts
}
