package harness

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

// shownLines is how much of each log a failed test prints.
const shownLines = 60

// LogLine has the fields of a JSON log line that tests look at.
type LogLine struct {
	Message string `json:"message"`
	Level   string `json:"level"`
	Pool    string `json:"pool"`
	Ledger  uint64 `json:"ledger"`
	URL     string `json:"url"`
}

// Log returns what all runs of the process have written.
func (p *Process) Log() string { return ReadFile(p.t, p.logPath) }

// LogLines returns the current run's lines that have the given message.
func (p *Process) LogLines(message string) []LogLine {
	return filter(p.LogLinesWith(message), func(line LogLine) bool { return line.Message == message })
}

// LogLinesWith returns the current run's lines that contain some text anywhere.
func (p *Process) LogLinesWith(text string) []LogLine {
	var found []LogLine
	for raw := range strings.Lines(p.Log()[p.logStart:]) {
		var line LogLine
		if strings.Contains(raw, text) && json.Unmarshal([]byte(raw), &line) == nil {
			found = append(found, line)
		}
	}
	return found
}

// ReadFile treats a file that does not exist yet as empty.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		t.Error(err)
	}
	return string(data)
}

func lastLines(text string) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-shownLines):], "")
}

func filter[S ~[]E, E any](all S, keep func(E) bool) S {
	return slices.DeleteFunc(slices.Clone(all), func(e E) bool { return !keep(e) })
}
