// Package codec owns MessagePack: the struct tags it reads, and the check that
// makes bytes from the bus safe to decode.
package codec

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// tag lets one struct tag name a field in both JSON and MessagePack.
const tag = "json"

// maxPooled keeps one large message from pinning its buffer.
const maxPooled = 1 << 20

var encoders = sync.Pool{New: func() any {
	e := new(encoder)
	e.Encoder = msgpack.NewEncoder(&e.buffer)
	e.SetCustomStructTag(tag)
	e.UseCompactInts(true)
	return e
}}

// Marshal encodes v as MessagePack.
func Marshal(v any) (encoded []byte, err error) {
	err = Lend(v, func(data []byte) error {
		encoded = data
		if len(data) <= maxPooled {
			// Its buffer is about to be used again.
			encoded = bytes.Clone(data)
		}
		return nil
	})
	return encoded, err
}

// Lend is Marshal without the copy, for large messages: the encoding is valid only while use runs.
func Lend(v any, use func(data []byte) error) error {
	if v == nil {
		return use([]byte{msgpcode.Nil})
	}
	e := encoders.Get().(*encoder)
	e.buffer.Reset()
	if err := writerOf(reflect.TypeOf(v))(e, reflect.ValueOf(v)); err != nil {
		return fmt.Errorf("encode %T: %w", v, err)
	}
	if e.buffer.Len() <= maxPooled {
		defer encoders.Put(e)
	}
	return use(e.buffer.Bytes())
}

// Raw is a value that is encoded already.
type Raw = msgpack.RawMessage

// Bulk is bytes that are too many to copy. Once decoded, it is a part of the message, which must then stay as it is.
type Bulk []byte

// DecodeMsgpack works only within Unmarshal, which has checked the length.
func (b *Bulk) DecodeMsgpack(dec *msgpack.Decoder) error {
	n, err := dec.DecodeBytesLen()
	if err != nil || n < 0 {
		return err
	}
	*b = slices.Clip(dec.Buffered().(*bytes.Buffer).Next(n))
	return nil
}

// MustMarshal is Marshal for Billet's own types, which always encode.
func MustMarshal(v any) []byte {
	data, err := Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

// Unmarshal checks data and decodes it into v. Unknown fields are skipped, so
// that a message can gain fields without a new format version.
func Unmarshal(data []byte, v any) error { return unmarshal(data, v, false) }

// UnmarshalStrict refuses unknown fields, for a message that must be obeyed whole or not at all.
func UnmarshalStrict(data []byte, v any) error { return unmarshal(data, v, true) }

func unmarshal(data []byte, v any, strict bool) (err error) {
	if err := Check(data); err != nil {
		return err
	}
	dec := msgpack.GetDecoder()
	defer func() {
		// The library's reflection panics on some well-formed values of the wrong type.
		if r := recover(); r != nil {
			err = fmt.Errorf("decode %T: %v", v, r)
			return
		}
		msgpack.PutDecoder(dec)
	}()
	dec.Reset(bytes.NewBuffer(data))
	dec.SetCustomStructTag(tag)
	dec.DisallowUnknownFields(strict)
	return dec.Decode(v)
}
