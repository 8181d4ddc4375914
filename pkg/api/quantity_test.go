package api

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func TestParseQuantity(t *testing.T) {
	for _, c := range []struct {
		resource, text string
		want           Quantity
		shown          string
	}{
		{CPU, "500m", 500, "500m"}, {CPU, ".5", 500, "500m"}, {CPU, "4", 4000, "4"}, {CPU, "1500m", 1500, "1.5"},
		{CPU, "1e-3", 1, "1m"}, {CPU, "0", 0, "0"}, {CPU, " 010 ", 10000, "10"},
		{GPU, "500m", 500, "0.5"}, {GPU, "2.0", 2000, "2"}, {GPU, "0.029", 29, "0.029"},
		{Memory, "1G", 1e9, "1G"}, {Memory, "1024Mi", 1 << 30, "1Gi"}, {Memory, "1536Mi", 3 << 29, "1.5Gi"},
		{Memory, "4GB", 4e9, "4G"}, {Memory, "4GiB", 4 << 30, "4Gi"}, {Memory, "4 Gi", 4 << 30, "4Gi"},
		{Memory, "1.1Gi", 1181116007, "1181116007"}, {Memory, "15258Mi", 15258 << 20, "15258Mi"},
		{Memory, "1e9", 1e9, "1G"}, {Memory, "2K", 2000, "2k"}, {Memory, "512B", 512, "512"}, {Memory, "8Pi", 1 << 53, "8Pi"},
		{"seats", "1024", 1024, "1024"}, {"disk", "100Gi", 100 << 30, "100Gi"},
	} {
		got, err := ParseQuantity(c.resource, c.text)
		if err != nil || got != c.want || got.Text(c.resource) != c.shown {
			t.Errorf("%s %q: got %d (%s), %v; want %d (%s)", c.resource, c.text, got, got.Text(c.resource), err, c.want, c.shown)
		}
	}
}

func TestParseQuantityGivesARemedy(t *testing.T) {
	for _, c := range [][3]string{
		{Memory, "4Gx", `"4Gx": use a unit such as Mi or Gi`},
		{Memory, "400m", `"400m": units are case-sensitive: write 400M or 400Mi`},
		{Memory, "4gb", `"4gb": units are case-sensitive: write 4G or 4Gi`},
		{Memory, "4gib", `"4gib": units are case-sensitive: write 4Gi`},
		{Memory, "0.5", `"0.5": not a whole number of bytes: use a unit such as Mi or Gi`},
		{Memory, "9Pi", `"9Pi": too large: the most is 8Pi`},
		{Memory, "1e300", `"1e300": too large: the most is 8Pi`},
		{Memory, "", `"": write a number such as 512, 512Mi or 4Gi`},
		{CPU, "1,5", `"1,5": write a fraction with a point, as in 1.5, and no separators between thousands`},
		{CPU, "-1", `"-1": an amount cannot be negative`},
		{CPU, "0.0001", `"0.0001": use at most three decimals: the smallest step is 0.001, or 1m`},
		{CPU, "500M", `"500M": use a plain number, or m for thousandths, as in 2, 0.5 or 500m`},
		{CPU, "NaN", `"NaN": write a number such as 2, 0.5 or 500m`},
		{"seats", "1.5", `"1.5": use a whole number: only cpu and gpu come in fractions`},
	} {
		if _, err := ParseQuantity(c[0], c[1]); errorText(err) != c[2] {
			t.Errorf("%s %q:\n got %v\nwant %s", c[0], c[1], err, c[2])
		}
	}
}

func TestParseResources(t *testing.T) {
	for text, want := range map[string]string{
		"fpga=1, gpu=2,memory = 8Gi,asic=3,cpu=4,": "cpu=4,memory=8Gi,gpu=2,asic=3,fpga=1",
		"":            "",
		"tpu=1":       "tpu=1",
		"cpu=1,5":     `"5": write NAME=AMOUNT between commas, as in cpu=1.5,memory=8Gi`,
		"cpu=1,cpu=2": "cpu is given twice: keep one",
		"CPU=1":       `"CPU" would be a custom resource: write cpu`,
		"gpus=1":      `"gpus" would be a custom resource: write gpu`,
		"memroy=1":    `"memroy" would be a custom resource: write memory`,
		"memory=4Gx":  `memory: "4Gx": use a unit such as Mi or Gi`,
	} {
		r, err := ParseResources(text)
		if got := r.String() + errorText(err); got != want {
			t.Errorf("%q:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestResourcesTravelAsPlainNumbers(t *testing.T) {
	r := Resources{Memory: 4 << 30, GPU: 2 * Device, CPU: 500}
	if got, _ := json.Marshal(r); string(got) != `{"cpu":0.5,"gpu":2,"memory":4294967296}` {
		t.Errorf("JSON: %s", got)
	}
	want := "\x83\xa3cpu\xcb\x3f\xe0\x00\x00\x00\x00\x00\x00\xa3gpu\x02\xa6memory\xcf\x00\x00\x00\x01\x00\x00\x00\x00"
	if got := codec.MustMarshal(r); string(got) != want {
		t.Errorf("MessagePack: %q", got)
	}
	checkBothFormats(t, map[string]any{CPU: "500m", Memory: "4Gi", GPU: 2.0}, r)
	checkBothFormats(t, map[string]any{GPU: float32(0.3)}, Resources{GPU: 300})
	checkBothFormats(t, Resources{CPU: -1500, Memory: 1 << 60}, Resources{CPU: -1500, Memory: 1 << 60})
}

func checkBothFormats(t *testing.T, written any, want Resources) {
	t.Helper()
	var fromJSON, fromMsgpack Resources
	if err := json.Unmarshal(mustJSON(t, written), &fromJSON); err != nil || !maps.Equal(fromJSON, want) {
		t.Fatalf("JSON: got %v, %v; want %v", fromJSON, err, want)
	}
	if err := codec.Unmarshal(codec.MustMarshal(written), &fromMsgpack); err != nil || !maps.Equal(fromMsgpack, want) {
		t.Fatalf("MessagePack: got %v, %v; want %v", fromMsgpack, err, want)
	}
}

func checkRoundTrip(t *testing.T, resource string, q Quantity) {
	t.Helper()
	if back, err := ParseQuantity(resource, q.Text(resource)); err != nil || back != q {
		t.Fatalf("%s %d is written %q, which reads as %d, %v", resource, q, q.Text(resource), back, err)
	}
	checkBothFormats(t, Resources{resource: q}, Resources{resource: q})
}

var someResources = []string{CPU, Memory, GPU, "disk"}

func TestQuantitiesRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		for _, resource := range someResources {
			q := Quantity(random.Int64N(int64(largest(resource)))) >> random.IntN(50)
			checkRoundTrip(t, resource, q)
			checkRoundTrip(t, resource, q&^(1<<28-1))
			checkRoundTrip(t, resource, q/1e7*1e7)
		}
	}
}

func TestDurationTravelsAsText(t *testing.T) {
	for want, d := range map[string]time.Duration{
		"30m": 30 * time.Minute, "1h": time.Hour, "1h30m": 90 * time.Minute, "1m30s": 90 * time.Second,
		"10s": 10 * time.Second, "1h0m5s": time.Hour + 5*time.Second, "250ms": 250 * time.Millisecond, "0s": 0,
	} {
		packed := codec.MustMarshal(Duration(d))
		if text := mustJSON(t, Duration(d)); string(text) != `"`+want+`"` || string(packed) != string(codec.MustMarshal(want)) {
			t.Errorf("%s is written %s and %q", want, text, packed)
		}
		var back Duration
		if err := codec.Unmarshal(packed, &back); err != nil || back != Duration(d) {
			t.Errorf("%s reads as %v, %v", want, back, err)
		}
	}
}
