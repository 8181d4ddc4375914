package codec

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/vmihailenco/msgpack/v5"
)

type sample struct {
	Name  string            `json:"name"`
	Items []sample          `json:"items,omitempty"`
	Map   map[string]string `json:"map,omitempty"`
	Raw   []byte            `json:"raw,omitempty"`
	When  time.Time         `json:"when"`
	Ratio float64           `json:"ratio"`
	Count int64             `json:"count"`
}

func TestRoundTrip(t *testing.T) {
	want := sample{
		Name: strings.Repeat("é", 40000), Items: make([]sample, 70000), Map: map[string]string{"a": "b"},
		Raw: make([]byte, 300), When: time.Unix(1e9, 5), Ratio: 0.5, Count: -1 << 40,
	}
	var got sample
	if err := Unmarshal(MustMarshal(want), &got); err != nil {
		t.Fatal(err)
	}
	if len(got.Items) != len(want.Items) {
		t.Fatalf("%d items, want %d", len(got.Items), len(want.Items))
	}
	got.Items, want.Items = nil, nil
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestBytesAreTheLibrarys(t *testing.T) {
	type embedding struct {
		sample
		Next   *sample `json:"next,omitempty"`
		Hidden int     `json:"-"`
	}
	type Inner struct {
		Name string   `json:"name"`
		List []string `json:"list,omitempty"`
	}
	type inlining struct {
		First int `json:"first"`
		Inner
		Last bool `json:"last,omitempty"`
	}
	type shadowing struct {
		Name string `json:"name"`
		Inner
	}
	inner := Inner{"in", []string{"x"}}
	full := sample{Name: "a", Items: []sample{{Raw: []byte{}}, {Count: 300}}, Map: map[string]string{"k": "v"}, When: time.Unix(9, 0)}
	for _, v := range []any{
		full, &full, []sample{full}, sample{}, embedding{full, &full, 1}, (*sample)(nil), 7,
		inlining{1, inner, true}, inlining{}, shadowing{"out", inner},
	} {
		var want bytes.Buffer
		enc := msgpack.NewEncoder(&want)
		enc.SetCustomStructTag(tag)
		enc.UseCompactInts(true)
		if err := enc.Encode(v); err != nil || !bytes.Equal(MustMarshal(v), want.Bytes()) {
			t.Errorf("%+v: got %x, want %x, %v", v, MustMarshal(v), want.Bytes(), err)
		}
	}
}

func TestDangerousInputIsRefusedBeforeDecoding(t *testing.T) {
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"huge array":  {[]byte{0x81, 0xa1, 'i', 0xdd, 0xff, 0xff, 0xff, 0xff}, "more content"},
		"huge map":    {[]byte{0xdf, 0x01, 0, 0, 0}, "more content"},
		"huge string": {[]byte{0xdb, 0xff, 0xff, 0xff, 0xff, 'a'}, "more content"},
		"cut length":  {[]byte{0xdd, 0x01}, "more content"},
		"empty":       {nil, "more content"},
		"deep":        {append(bytes.Repeat([]byte{0x91}, 1<<20), 0), "deeper than 32"},
		"trailing":    {[]byte{0x80, 0x80}, "1 stray bytes"},
		"unused code": {[]byte{0xc1}, "no type code"},
	} {
		if err := Unmarshal(c.data, new(sample)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add(MustMarshal(sample{Name: "a", Items: []sample{{}}, Map: map[string]string{"k": "v"}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var v sample
		if Unmarshal(data, &v) != nil {
			return
		}
		if len(v.Items) > len(data) {
			t.Fatalf("%d items from %d bytes", len(v.Items), len(data))
		}
	})
}

func TestNilIsEncodedAsTheLibraryDoes(t *testing.T) {
	want, _ := msgpack.Marshal(nil)
	if got, err := Marshal(nil); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x, %v; want %x", got, err, want)
	}
}

func TestBulkIsBytesWithoutACopy(t *testing.T) {
	type plain struct {
		Data  []byte `json:"data"`
		After int    `json:"after"`
	}
	type bulk struct {
		Data  Bulk `json:"data"`
		After int  `json:"after"`
	}
	for _, data := range [][]byte{nil, {}, []byte("abc"), bytes.Repeat([]byte("x"), 70_000)} {
		message := MustMarshal(plain{data, 7})
		if !bytes.Equal(message, MustMarshal(bulk{data, 7})) {
			t.Errorf("%d bytes are encoded differently as Bulk", len(data))
		}
		var got bulk
		if err := Unmarshal(message, &got); err != nil || !bytes.Equal(got.Data, data) || got.After != 7 {
			t.Errorf("%d bytes are decoded as %d, followed by %d: %v", len(data), len(got.Data), got.After, err)
		}
		clear(message)
		if len(data) > 0 && got.Data[0] != 0 {
			t.Errorf("%d bytes were copied", len(data))
		}
	}
}
