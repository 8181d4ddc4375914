package api

import (
	"io"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

type msgpackParser struct {
	*builder
	source string
	offset int
	// The decoder, made when first needed, does not buffer a reader that can unread a byte,
	// so the two stay in step, and text can be sliced from source instead of copied.
	reader *strings.Reader
	dec    *msgpack.Decoder
}

func parseMsgpack(b *builder, data []byte) error {
	count, err := codec.Count(data, b.limit)
	if err != nil {
		return unreadable(position{}, err.Error())
	}
	if err := b.expect(count); err != nil {
		return err
	}
	p := msgpackParser{builder: b, source: string(data)}
	return p.value()
}

func (p *msgpackParser) value() error {
	n, children, err := p.head()
	if err != nil {
		return unreadable(position{}, err.Error())
	}
	n.column = int32(len(p.nodes))
	if err := p.add(n); err != nil {
		return err
	}
	if n.kind != kindList && n.kind != kindMap {
		return nil
	}
	for range children {
		if err := p.value(); err != nil {
			return err
		}
	}
	p.close()
	return nil
}

// head reads a value up to its children.
// It does the one-byte forms itself. codec.Count has made sure that no value is cut short.
func (p *msgpackParser) head() (n node, children int, err error) {
	switch code := p.source[p.offset]; {
	case msgpcode.IsFixedString(code):
		start := p.offset + 1
		p.offset = start + int(code&msgpcode.FixedStrMask)
		return node{kind: kindScalar, text: p.source[start:p.offset]}, 0, nil
	case code <= msgpcode.PosFixedNumHigh:
		p.offset++
		return node{kind: kindScalar, text: strconv.Itoa(int(code))}, 0, nil
	case msgpcode.IsFixedMap(code):
		p.offset++
		return node{kind: kindMap}, 2 * int(code&msgpcode.FixedMapMask), nil
	case msgpcode.IsFixedArray(code):
		p.offset++
		return node{kind: kindList}, int(code & msgpcode.FixedArrayMask), nil
	}
	if p.dec == nil {
		p.reader = strings.NewReader(p.source)
		p.dec = msgpack.NewDecoder(p.reader)
	}
	p.reader.Reset(p.source[p.offset:])
	n, children, err = p.longHead()
	p.offset = len(p.source) - p.reader.Len()
	return n, children, err
}

func (p *msgpackParser) longHead() (n node, children int, err error) {
	code, err := p.dec.PeekCode()
	n.kind = kindScalar
	switch {
	case err != nil:
	case msgpcode.IsString(code), msgpcode.IsBin(code):
		n.text, err = p.text()
	case code == msgpcode.Map16, code == msgpcode.Map32:
		children, err = p.dec.DecodeMapLen()
		n.kind = kindMap
		children *= 2
	case code == msgpcode.Array16, code == msgpcode.Array32:
		n.kind = kindList
		children, err = p.dec.DecodeArrayLen()
	case code == msgpcode.True, code == msgpcode.False:
		n.text = strconv.FormatBool(code == msgpcode.True)
		err = p.dec.Skip()
	case code == msgpcode.Nil:
		n.kind = kindNull
		err = p.dec.Skip()
	case msgpcode.IsExt(code):
		n.kind = kindOther
		n.text = "a MessagePack extension"
		err = p.dec.Skip()
	default:
		n.text, err = decodeNumber(p.dec, code)
	}
	return n, children, err
}

func (p *msgpackParser) text() (string, error) {
	length, err := p.dec.DecodeBytesLen()
	if err != nil {
		return "", err
	}
	end, err := p.reader.Seek(int64(length), io.SeekCurrent)
	if err != nil {
		return "", err
	}
	return p.source[p.offset:][int(end)-length : end], nil
}
