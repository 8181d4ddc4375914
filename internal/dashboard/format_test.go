package dashboard

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
)

func TestTemplateFuncs(t *testing.T) {
	for _, c := range [][2]string{
		{visible("a\x1b[2J\r\x00\xff\u202eb\tc\n"), `a\x1b[2J\r\x00\xff\u202eb` + "\tc\n"},
		{visible("naïve 日本 👩\u200d🔬 \ufffd"), "naïve 日本 👩\u200d🔬 \ufffd"},
		{clip(3, "日本語です"), "日本語…"},
		{clip(3, "日本語"), "日本語"},
		{number(1_000_042), "1,000,042"},
		{percent(0.001) + percent(0.999) + percent(0) + percent(1.5), "1%99%0%150%"},
		{amounts(api.Resources{"licence": 2, api.GPU: 250, api.Memory: 3 << 29, api.CPU: 12_000 * api.Core, "none": 0}), "cpu 12,000, memory 1.5Gi, gpu 0.25, licence 2"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

// Whole pages go through visible after they are escaped, and then into an event stream.
func FuzzVisibleAddsNoMarkup(f *testing.F) {
	f.Add("a\"\r\xc2<\x85\u2028")
	f.Fuzz(func(t *testing.T, text string) {
		shown := visible(text)
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Errorf("%q is shown as %q", text, shown)
		}
		for _, special := range []string{"<", ">", "&", `"`, "'", "\n"} {
			if strings.Count(shown, special) != strings.Count(text, special) {
				t.Errorf("%q is shown as %q, which differs in %s", text, shown, special)
			}
		}
	})
}

func TestATailReadsAsATerminalWould(t *testing.T) {
	var out tail
	out.write(stdout, []byte("caf\xc3"))
	out.write(stderr, []byte("\x1b[31mred\x1b[0m\r\n"))
	out.write(stdout, []byte("\xa9\n10%\r50%\r"))
	out.write(stdout, []byte("100%\n\n\x1b]0;title\a\xff"))
	want := []line{{1, false, "café"}, {2, true, "red"}, {3, false, "100%"}, {4, false, ""}, {5, false, `\x1b]0;title\a\xff`}}
	if diff := cmp.Diff(want, out.snapshot().Lines); diff != "" {
		t.Error(diff)
	}
}

func TestATailIsBounded(t *testing.T) {
	var out tail
	out.write(stderr, []byte("unfinished"))
	out.write(stdout, []byte(strings.Repeat("short\n", 3*maxLines)))
	out.write(stderr, []byte("and the rest"))
	if got := out.snapshot(); len(got.Lines) != maxLines || got.Skipped != 2*maxLines+2 || got.Lines[maxLines-1].Text != "and the rest" {
		t.Errorf("it has %d lines after %d, ending in %v", len(got.Lines), got.Skipped, got.Lines[len(got.Lines)-1])
	}
	out.write(stdout, []byte(strings.Repeat("日", maxTailBytes)))
	size := 0
	for _, l := range out.snapshot().Lines {
		size += len(l.Text)
		if strings.Trim(l.Text, "日") != "" {
			t.Fatalf("line %d was broken within a character", l.Number)
		}
	}
	if size < maxTailBytes || size > maxTailBytes+2*maxLineBytes {
		t.Errorf("it holds %d bytes of one endless line, want about %d", size, maxTailBytes)
	}
}
