package api

import (
	"strings"
	"testing"
)

func TestRequirements(t *testing.T) {
	// "-" stands for a host without the label.
	for _, c := range []struct{ written, words, matches, misses string }{
		{`T4`, "T4", "T4", "t4 A10 -"},
		{`[A10, T4]`, "A10 or T4", "A10 T4", "V100 -"},
		{`[">= 16", 1.10]`, `">= 16" or 1.10`, "1.10", "1.1 20"},
		{`{not: T4}`, "not T4", "A10 -", "T4"},
		{`{not: [T4, K80], exists: true}`, "present and not T4 and not K80", "A10", "K80 -"},
		{`{exists: true}`, "present", "x", "-"},
		{`{exists: false}`, "absent", "-", "x"},
		{`{gte: 16, lt: 80}`, ">= 16 and < 80", "16 79.5 2e1", "15 80 16GB 0x20 2_0 NaN -"},
		{`{gt: 7.5}`, "> 7.5", "8", "7.5 Inf 1e999"},
		{`{in: [8, 16], lte: 8}`, "8 or 16 and <= 8", "8", "16 4"},
	} {
		doc, err := ReadDocument("", []byte("tasks: [{require: {x: "+c.written+"}}]"), ForPlan)
		if err != nil {
			t.Fatalf("%s: %v", c.written, err)
		}
		r := doc.Tasks[0].Require["x"]
		if r.String() != c.words {
			t.Errorf("%s: worded %s, want %s", c.written, r, c.words)
		}
		for want, values := range map[bool]string{true: c.matches, false: c.misses} {
			for value := range strings.FieldsSeq(values) {
				if r.Matches(value, value != "-") != want {
					t.Errorf("%s: matching %s gave %t", c.written, value, !want)
				}
			}
		}
	}
}
