package api

import (
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// checkReadsBack holds for whatever a reader accepts.
func checkReadsBack(t *testing.T, doc Document, p Purpose) {
	if err := doc.Validate(p); err != nil {
		t.Fatalf("read, but not valid: %v", err)
	}
	fromJSON, err := ReadDocument("", mustJSON(t, doc), p)
	if diff := cmp.Diff(doc, fromJSON, cmpopts.EquateEmpty()); err != nil || diff != "" {
		t.Fatalf("through JSON: %v\n%s", err, diff)
	}
	b := builder{limit: maxValues}
	if err := parseMsgpack(&b, codec.MustMarshal(doc)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(Decoded{Document: doc}, decode(b.nodes, p, maxFaults, internTable{}), cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("through MessagePack:\n%s", diff)
	}
}

// checkRefusal holds for whatever a reader refuses: the faults are few, short, and one printable line each.
func checkRefusal(t *testing.T, err error) {
	faults, _ := errors.AsType[Faults](err)
	if len(faults) == 0 || len(faults) > maxFaults+1 {
		t.Fatalf("%d faults in %v", len(faults), err)
	}
	for _, f := range faults {
		checkPrintable(t, f.String())
	}
}

func checkPrintable(t *testing.T, line string) {
	if len(line) > 4096 || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Fatalf("not a short, printable line: %q", line)
	}
}

// FuzzReadFile reads each input as a document and as settings.
func FuzzReadFile(f *testing.F) {
	for _, text := range []string{fullYAML, servicesYAML, typedSettings, "tasks: &a [*a, {<<: *a}, !x y]", "tasks:\n\u00a0- “a”"} {
		f.Add([]byte(text))
	}
	f.Add(inUTF16("\ufeff"+typedYAML, false))
	f.Add(mustJSON(f, fullDocument()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if doc, err := ReadDocument("", data, ForPlan); err == nil {
			checkReadsBack(t, doc, ForPlan)
		} else {
			checkRefusal(t, err)
		}
		if settings, err := ReadSettings("", data); err == nil {
			checkReadsBack(t, Document{Settings: &settings}, ForPlan)
		} else {
			checkRefusal(t, err)
		}
	})
}

// FuzzReadMessage reads each input as JSON and as MessagePack.
func FuzzReadMessage(f *testing.F) {
	seed := []Document{{Tasks: fullDocument().Tasks, Services: servicesDocument().Services}}
	f.Add(mustJSON(f, seed))
	f.Add(codec.MustMarshal(seed))
	f.Add([]byte(`"\ud83d\ude00 \ud83d\u0041 \ude00 \/\b\f\n\r\t\"\\"`))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, enc := range []Encoding{JSON, MessagePack} {
			read, err := ReadMessage(data, enc)
			if (err == nil) == (len(read) == 0) {
				t.Fatalf("%d documents and error %v", len(read), err)
			}
			if err != nil {
				checkRefusal(t, err)
			}
			for _, r := range read {
				if r.Err == nil {
					checkReadsBack(t, r.Document, ForSubmit)
				} else {
					checkRefusal(t, r.Err)
				}
			}
		}
		b := builder{limit: maxValues}
		if err := parseJSON(&b, data); err != nil {
			if json.Valid(data) && strings.Contains(err.Error(), "not valid JSON") {
				t.Fatalf("encoding/json takes this: %v", err)
			}
			return
		}
		if !json.Valid(data) {
			t.Fatal("encoding/json refuses this")
		}
		if n := countJSON(data, maxValues); n != len(b.nodes) {
			t.Fatalf("counted %d values of %d", n, len(b.nodes))
		}
		var want string
		if utf8.Valid(data) && json.Unmarshal(data, &want) == nil && b.nodes[0].text != want {
			t.Fatalf("read %q, where encoding/json reads %q", b.nodes[0].text, want)
		}
	})
}

// FuzzValues reads each input as a quantity, a list of resources, a duration and a label requirement.
func FuzzValues(f *testing.F) {
	for _, text := range []string{
		"500m", "1.5Gi", "4 GB", "1e3", "0.001", "9007199254740992", "cpu=4, memory=8Gi", "1 h 30m", "-1.5µs",
		"[A10, T4]", "{gte: 16, lt: 80, not: [24]}", "{exists: false}",
	} {
		f.Add(text, "24")
	}
	f.Fuzz(func(t *testing.T, text, label string) {
		for _, resource := range someResources {
			if q, err := ParseQuantity(resource, text); err == nil {
				checkRoundTrip(t, resource, q)
			} else {
				checkPrintable(t, err.Error())
			}
		}
		if r, err := ParseResources(text); err != nil {
			checkPrintable(t, err.Error())
		} else if back, err := ParseResources(r.String()); err != nil || !maps.Equal(r, back) {
			t.Fatalf("%v reads back as %v, %v", r, back, err)
		}
		var d, back Duration
		if err := d.UnmarshalText([]byte(text)); err != nil {
			checkPrintable(t, err.Error())
		} else if err := back.UnmarshalText([]byte(d.String())); err != nil || back != d {
			t.Fatalf("%v reads back as %v, %v", d, back, err)
		}
		doc, err := ReadDocument("", []byte("tasks:\n- require:\n    a: "+text), ForPlan)
		if err != nil || len(doc.Tasks) == 0 {
			return
		}
		checkReadsBack(t, doc, ForPlan)
		r := doc.Tasks[0].Require["a"]
		// A requirement holds exactly when each of its clauses does.
		for _, present := range []bool{true, false} {
			want := true
			for _, clause := range []Requirement{{In: r.In}, {Not: r.Not}, {Exists: r.Exists}, {GT: r.GT}, {GTE: r.GTE}, {LT: r.LT}, {LTE: r.LTE}} {
				want = want && clause.Matches(label, present)
			}
			if r.Matches(label, present) != want {
				t.Fatalf("%v on %q, present %v: want %v", r, label, present, want)
			}
		}
	})
}
