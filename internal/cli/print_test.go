package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const hostile = "a\tb\r\nrow\x1b[2J\x1b]0;title\a\u009b2J\x7f\u202eover\u2066\u2028\U000e0001é"

func checkInert(t *testing.T, what, out string, lines int) {
	t.Helper()
	if strings.Count(out, "\n") != lines || !utf8.ValidString(out) ||
		strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		t.Fatalf("%s: want %d printable lines, got %q", what, lines, out)
	}
}

// FuzzUsersText sends text through each way of printing, and through each flag of a task.
func FuzzUsersText(f *testing.F) {
	for _, text := range []string{hostile, "\xff\v\f\x00", "\x1b[31mred\t\r", "a=b, c", "cpu=500m", "30m"} {
		f.Add(text, uint8(len(text)))
	}
	f.Fuzz(func(t *testing.T, text string, flag uint8) {
		checkPrinting(t, text)
		checkTaskFlag(t, text, int(flag))
	})
}

func checkPrinting(t *testing.T, text string) {
	printed := func(print func(*output.Stream)) string {
		var out strings.Builder
		print(output.New(&out))
		return out.String()
	}
	checkInert(t, "a line", printed(func(s *output.Stream) { s.Linef("%s", text) }), 1)
	checkInert(t, "an error", printed(func(s *output.Stream) { (&app{stderr: s}).printError(fmt.Errorf("host h1: %s", text)) }), 1)
	styling := regexp.MustCompile("\t|\x1b\\[[0-9;]*m")
	checkInert(t, "output", styling.ReplaceAllString(output.QuoteTaskOutput(text), ""), 0)

	rows := printed(func(s *output.Stream) {
		list := output.NewTable("A", "B")
		list.Row(text+".", "|")
		list.Print(s)
	})
	checkInert(t, "a table", rows, 2)
	if heading, row, _ := strings.Cut(rows, "\n"); utf8.RuneCountInString(row) != len(heading)+1 {
		t.Fatalf("the columns have shifted:\n%s", rows)
	}

	item := printed(func(s *output.Stream) { _ = s.JSONLine(text) })
	checkInert(t, "JSON", item, 1)
	var back string
	if err := json.Unmarshal([]byte(item), &back); err != nil || back != string([]rune(text)) {
		t.Fatalf("%q reads back from JSON as %q, %v", text, back, err)
	}
}

// checkTaskFlag demands that a worker would accept whatever the flags accept, as the same task.
func checkTaskFlag(t *testing.T, text string, which int) {
	names := []string{"id", "cpu", "memory", "gpu", "resource", "env", "context", "exclusivity", "require", "tag", "zone", "avoid-host", "queue", "timeout"}
	var flags taskFlags
	cmd := &cobra.Command{}
	flags.register(cmd)
	if cmd.ParseFlags([]string{"--" + names[which%len(names)], text}) != nil {
		return
	}
	doc, err := flags.document([]string{"true"})
	if err != nil {
		return
	}
	data, _ := json.Marshal(doc)
	read, err := api.ReadMessage(data, api.JSON)
	if err != nil || read[0].Err != nil || !read[0].Document.Tasks[0].Equal(doc.Tasks[0]) {
		t.Fatalf("%s is read as %+v, %v", data, read, err)
	}
}

func TestOnlyBilletBreaksAnErrorIntoLines(t *testing.T) {
	one, two := errors.New("one"), errors.New("two")
	for _, c := range []struct {
		err   error
		lines int
	}{
		{usage(errors.Join(one, two)), 2},
		{api.Faults{{Message: "one"}, {Message: "two"}}, 2},
		{&client.RejectedError{Reason: "one\ntwo"}, 2},
		{fmt.Errorf("%w %w: %s", one, two, hostile), 1},
		{errors.Join(errors.New(hostile), two), 2},
		{fmt.Errorf("task a: %w\ntry again", errors.New(hostile)), 2},
	} {
		var out strings.Builder
		(&app{stderr: output.New(&out)}).printError(c.err)
		checkInert(t, c.err.Error(), out.String(), c.lines)
	}
}
