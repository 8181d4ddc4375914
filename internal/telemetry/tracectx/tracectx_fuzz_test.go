package tracectx

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
)

var wellFormed = regexp.MustCompile(`^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

// FuzzTraceparent covers both ways in: a header, and a document's field.
func FuzzTraceparent(f *testing.F) {
	const ids = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331"
	for _, text := range []string{"00-" + ids + "-01", "01-" + ids + "-00-more", "ff-" + ids + "-01", "00-" + ids + "-01\r\nA: b", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		passed := Of(With(t.Context(), text))
		if passed != "" && (!wellFormed.MatchString(passed) || passed[3:52] != text[3:52] || Of(With(t.Context(), passed)) != passed) {
			t.Fatalf("%q is passed on as %q", text, passed)
		}
		data, _ := json.Marshal(api.Document{Tasks: []api.Task{{Command: []string{"true"}}}, Traceparent: text})
		doc, err := api.ReadDocument("", data, api.ForSubmit)
		if err != nil {
			t.Fatalf("a traceparent got its document refused: %v", err)
		}
		if kept := doc.Traceparent; kept != "" && !wellFormed.MatchString("00"+kept[2:]) || kept == "" && passed == text && text != "" {
			t.Fatalf("a document keeps %q of %q", kept, text)
		}
	})
}
