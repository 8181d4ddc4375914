package api

import (
	"fmt"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

// Duration is a time.Duration that travels as text, such as "30m".
type Duration time.Duration

// String is time.Duration's without its trailing zero parts: "30m", not "30m0s".
func (d Duration) String() string {
	text := time.Duration(d).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// EncodeMsgpack writes a str, where MarshalText alone would give a bin.
func (d Duration) EncodeMsgpack(enc *msgpack.Encoder) error { return enc.EncodeString(d.String()) }

// UnmarshalText reads text such as "90s" or "1h30m". The unit is required.
func (d *Duration) UnmarshalText(data []byte) error {
	text := strings.TrimSpace(string(data))
	if _, bare := parseFinite(text); bare {
		return fmt.Errorf("%s: add a unit, as in %[2]ss or %[2]sm", quote(text), clip(text))
	}
	parsed, err := time.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%s: write a duration in h, m, s or ms, such as 90s or 1h30m", quote(text))
	}
	*d = Duration(parsed)
	return nil
}
