package api

import (
	"reflect"
	"strconv"
	"strings"
)

// readPercent reads 60 or 60%.
func readPercent(d *decoder, t tree) float64 {
	if !d.expect(t, kindScalar, "a percentage such as 60") {
		return 0
	}
	number := strings.TrimSuffix(strings.TrimSpace(t[0].text), "%")
	n, ok := parseFinite(strings.TrimSpace(number))
	if !ok {
		d.fail(t, "%s: write a percentage such as 60", quote(t[0].text))
	}
	return n
}

// amountsReader reads resources for a field that can also be given as percentField.
func amountsReader(percentField string) readFunc {
	return reads(func(d *decoder, t tree) Resources {
		if t[0].kind == kindScalar {
			d.fail(t, "write amounts such as {cpu: 64, gpu: 8}, or use %s for a percentage", percentField)
			return nil
		}
		return d.resources(t)
	})
}

func readSubmitters(d *decoder, t tree) []string {
	if t[0].kind == kindList && len(t) == 1 {
		d.fail(t, "an empty list is ambiguous: omit submitters for anyone, or set stopped: true for nobody")
	}
	return d.texts(t)
}

// readScarceTags never returns nil, which JSON and MessagePack would write as absent.
func readScarceTags(d *decoder, t tree) []string { return append([]string{}, d.texts(t)...) }

func thresholdsOptions() options {
	return ratiosOptions("{cpu: 0.85, memory: 0.9}", "0 would admit no task: omit this to inherit, or set disabled: true on a group")
}

func overcommitOptions() options {
	return ratiosOptions("{cpu: 2, memory: 1}", "0 would leave no capacity: use 1 for no overcommit, or omit this to inherit")
}

// ratiosOptions are for a Ratios. An explicit zero is refused, because in Go it means inherited.
func ratiosOptions(example, ifZero string) options {
	factor := options{read: reads(readFactor), ifZero: ifZero}
	ratios := fieldsWith(reflect.TypeFor[Ratios](), optionsByName{CPU: factor, Memory: factor})
	return options{read: func(d *decoder, t tree, into reflect.Value) {
		if !d.expect(t, kindMap, "a map such as "+example) {
			return
		}
		for key := range t.pairs() {
			// As an unknown field, gpu would get the suggestion "cpu".
			if key[0].text == GPU {
				d.fail(key, "only cpu and memory can be set here: remove gpu")
				return
			}
		}
		ratios.read(d, t, into)
	}}
}

// readFactor reads a number such as 0.85, and says how to write 85% as one.
func readFactor(d *decoder, t tree) float64 {
	text, isPercent := strings.CutSuffix(strings.TrimSpace(t[0].text), "%")
	if isPercent && t[0].kind == kindScalar {
		if n, ok := parseFinite(strings.TrimSpace(text)); ok {
			d.fail(t, "%s: write a plain number, here %s", quote(t[0].text), fromPercent(n))
			return 0
		}
	}
	return d.number(t)
}

func fromPercent(n float64) string { return strconv.FormatFloat(n/100, 'g', 12, 64) }
