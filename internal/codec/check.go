package codec

import (
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// MaxDepth is how deeply arrays and maps may nest.
const MaxDepth = 32

var errShort = errors.New("MessagePack declares more content than the message holds")

// Check reports whether data is exactly one MessagePack value, within MaxDepth,
// whose declared lengths are all backed by bytes. The decoder trusts declared
// lengths and recurses without a limit, and running out of memory or stack
// cannot be recovered from.
func Check(data []byte) error {
	var owed [MaxDepth + 1]uint64 // values still to come at each depth
	owed[0] = 1
	for depth := 0; depth >= 0; {
		if owed[depth] == 0 {
			depth--
			continue
		}
		owed[depth]--
		size, children, err := measure(data)
		if err != nil {
			return err
		}
		data = data[size:]
		if children == 0 {
			continue
		}
		if depth == MaxDepth {
			return fmt.Errorf("MessagePack nests deeper than %d levels", MaxDepth)
		}
		depth++
		owed[depth] = children
	}
	if len(data) > 0 {
		return fmt.Errorf("%d stray bytes follow the MessagePack value", len(data))
	}
	return nil
}

// layout describes the bytes that follow a type code.
type layout struct {
	width    uint64 // of the declared length
	fixed    uint64 // bytes besides those that the length declares
	children uint64 // values per unit of length; 0 where the length counts bytes
}

var layouts = [...]layout{
	msgpcode.Bin8: {width: 1}, msgpcode.Bin16: {width: 2}, msgpcode.Bin32: {width: 4},
	msgpcode.Str8: {width: 1}, msgpcode.Str16: {width: 2}, msgpcode.Str32: {width: 4},
	msgpcode.Ext8: {width: 1, fixed: 1}, msgpcode.Ext16: {width: 2, fixed: 1}, msgpcode.Ext32: {width: 4, fixed: 1},
	msgpcode.Float: {fixed: 4}, msgpcode.Double: {fixed: 8},
	msgpcode.Uint8: {fixed: 1}, msgpcode.Uint16: {fixed: 2}, msgpcode.Uint32: {fixed: 4}, msgpcode.Uint64: {fixed: 8},
	msgpcode.Int8: {fixed: 1}, msgpcode.Int16: {fixed: 2}, msgpcode.Int32: {fixed: 4}, msgpcode.Int64: {fixed: 8},
	msgpcode.FixExt1: {fixed: 2}, msgpcode.FixExt2: {fixed: 3}, msgpcode.FixExt4: {fixed: 5},
	msgpcode.FixExt8: {fixed: 9}, msgpcode.FixExt16: {fixed: 17},
	msgpcode.Array16: {width: 2, children: 1}, msgpcode.Array32: {width: 4, children: 1},
	msgpcode.Map16: {width: 2, children: 2}, msgpcode.Map32: {width: 4, children: 2},
}

// unusedCode is the one type code that MessagePack leaves undefined.
const unusedCode = 0xc1

// measure returns the size of the first value in data, not counting the values
// nested in it, and how many of those there are.
func measure(data []byte) (size, children uint64, err error) {
	if len(data) == 0 {
		return 0, 0, errShort
	}
	var l layout
	var length uint64
	switch code := data[0]; {
	case msgpcode.IsFixedNum(code):
	case msgpcode.IsFixedString(code):
		length = uint64(code & msgpcode.FixedStrMask)
	case msgpcode.IsFixedMap(code):
		length, l.children = uint64(code&msgpcode.FixedMapMask), 2
	case msgpcode.IsFixedArray(code):
		length, l.children = uint64(code&msgpcode.FixedArrayMask), 1
	case code == unusedCode:
		return 0, 0, errors.New("not MessagePack: byte 0xc1 is no type code")
	default:
		l = layouts[code]
	}
	size = 1 + l.width + l.fixed
	if size > uint64(len(data)) {
		return 0, 0, errShort
	}
	for _, b := range data[1 : 1+l.width] {
		length = length<<8 | uint64(b)
	}
	if children = length * l.children; l.children == 0 {
		size += length
	}
	if size+children > uint64(len(data)) {
		return 0, 0, errShort
	}
	return size, children, nil
}
