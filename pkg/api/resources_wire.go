package api

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// MarshalJSON writes each amount as a plain number.
func (r Resources) MarshalJSON() ([]byte, error) {
	numbers := make(map[string]json.Number, len(r))
	for name, q := range r {
		if fractional(name) {
			numbers[name] = json.Number(thousandths(q))
		} else {
			numbers[name] = json.Number(strconv.FormatInt(int64(q), 10))
		}
	}
	return json.Marshal(numbers)
}

// UnmarshalJSON reads each amount from a number or from text.
func (r *Resources) UnmarshalJSON(data []byte) error {
	var amounts map[string]json.RawMessage
	if err := json.Unmarshal(data, &amounts); err != nil || amounts == nil {
		return err
	}
	read := make(Resources, len(amounts))
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		q, err := unmarshalAmount(name, amounts[name])
		if err != nil {
			return fmt.Errorf("%s: %w", clip(name), err)
		}
		read[name] = q
	}
	*r = read
	return nil
}

func unmarshalAmount(resource string, raw json.RawMessage) (Quantity, error) {
	if raw[0] != '"' {
		return fromNumber(resource, string(raw))
	}
	var text string
	if err := json.Unmarshal(raw, &text); err != nil {
		return 0, err
	}
	return ParseQuantity(resource, text)
}

// fromNumber is more lenient than ParseQuantity, because totals and shortfalls
// travel as Resources too, and may be larger than any one amount, or negative.
func fromNumber(resource, number string) (Quantity, error) {
	if q, ok := parseExact(number, one(resource)); ok {
		return q, nil
	}
	return ParseQuantity(resource, number)
}

// EncodeMsgpack writes each amount as a plain number, in the order of the names.
func (r Resources) EncodeMsgpack(enc *msgpack.Encoder) error {
	if err := enc.EncodeMapLen(len(r)); err != nil {
		return err
	}
	for _, a := range r.appendSorted(make([]amount, 0, 4)) {
		err := enc.EncodeString(a.name)
		if err != nil {
			return err
		}
		if per := one(a.name); a.q%per == 0 {
			err = enc.EncodeInt(int64(a.q / per))
		} else {
			err = enc.EncodeFloat64(float64(a.q) / float64(per))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// DecodeMsgpack reads each amount from a number or from text.
func (r *Resources) DecodeMsgpack(dec *msgpack.Decoder) error {
	n, err := dec.DecodeMapLen()
	if err != nil || n < 0 {
		return err
	}
	read := Resources{}
	for range n {
		name, err := dec.DecodeString()
		if err != nil {
			return err
		}
		read[name], err = decodeAmount(dec, name)
		if err != nil {
			return fmt.Errorf("%s: %w", clip(name), err)
		}
	}
	*r = read
	return nil
}

func decodeAmount(dec *msgpack.Decoder, resource string) (Quantity, error) {
	code, err := dec.PeekCode()
	if err != nil {
		return 0, err
	}
	if msgpcode.IsString(code) {
		text, err := dec.DecodeString()
		if err != nil {
			return 0, err
		}
		return ParseQuantity(resource, text)
	}
	// These cannot overflow, so they need not be spelled and parsed.
	if code <= msgpcode.PosFixedNumHigh || msgpcode.Uint8 <= code && code <= msgpcode.Uint32 {
		n, err := dec.DecodeInt64()
		return Quantity(n) * one(resource), err
	}
	number, err := decodeNumber(dec, code)
	if err != nil {
		return 0, err
	}
	return fromNumber(resource, number)
}

// decodeNumber spells the number that comes next. A float gets the shortest
// decimal that identifies it, which is what its sender wrote.
func decodeNumber(dec *msgpack.Decoder, code byte) (string, error) {
	switch code {
	case msgpcode.Float:
		f, err := dec.DecodeFloat32()
		return strconv.FormatFloat(float64(f), 'g', -1, 32), err
	case msgpcode.Double:
		f, err := dec.DecodeFloat64()
		return strconv.FormatFloat(f, 'g', -1, 64), err
	case msgpcode.Uint64:
		n, err := dec.DecodeUint64()
		return strconv.FormatUint(n, 10), err
	}
	n, err := dec.DecodeInt64()
	return strconv.FormatInt(n, 10), err
}
