package codec

import (
	"errors"
	"fmt"
	"math"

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
	_, err := Count(data, math.MaxInt)
	return err
}

// Count is Check, and also counts the keys and values. It stops once it knows of more than limit.
func Count(data []byte, limit int) (int, error) {
	count := 1
	var remaining [MaxDepth + 1]uint64 // values still to come at each depth
	remaining[0] = 1
	for depth := 0; depth >= 0; {
		if remaining[depth] == 0 {
			depth--
			continue
		}
		remaining[depth]--
		size, children, err := measure(data)
		if err != nil {
			return 0, err
		}
		data = data[size:]
		if children == 0 {
			continue
		}
		if depth == MaxDepth {
			return 0, fmt.Errorf("MessagePack nests deeper than %d levels", MaxDepth)
		}
		count += int(children)
		if count > limit {
			return count, nil
		}
		depth++
		remaining[depth] = children
	}
	if len(data) > 0 {
		return 0, fmt.Errorf("%d stray bytes follow the MessagePack value", len(data))
	}
	return count, nil
}

// layout describes the bytes that follow a type code.
type layout struct {
	width    uint64 // of the declared length
	fixed    uint64 // bytes besides those that the length declares
	children uint64 // values per unit of length; 0 where the length counts bytes
}

// layouts is indexed by type code.
var layouts = [256]layout{
	0xc4: {width: 1}, 0xc5: {width: 2}, 0xc6: {width: 4}, // bin
	0xc7: {width: 1, fixed: 1}, 0xc8: {width: 2, fixed: 1}, 0xc9: {width: 4, fixed: 1}, // ext
	0xca: {fixed: 4}, 0xcb: {fixed: 8}, // float
	0xcc: {fixed: 1}, 0xcd: {fixed: 2}, 0xce: {fixed: 4}, 0xcf: {fixed: 8}, // uint
	0xd0: {fixed: 1}, 0xd1: {fixed: 2}, 0xd2: {fixed: 4}, 0xd3: {fixed: 8}, // int
	0xd4: {fixed: 2}, 0xd5: {fixed: 3}, 0xd6: {fixed: 5}, 0xd7: {fixed: 9}, 0xd8: {fixed: 17}, // fixext
	0xd9: {width: 1}, 0xda: {width: 2}, 0xdb: {width: 4}, // str
	0xdc: {width: 2, children: 1}, 0xdd: {width: 4, children: 1}, // array
	0xde: {width: 2, children: 2}, 0xdf: {width: 4, children: 2}, // map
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
		length = uint64(code & msgpcode.FixedMapMask)
		l.children = 2
	case msgpcode.IsFixedArray(code):
		length = uint64(code & msgpcode.FixedArrayMask)
		l.children = 1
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
	children = length * l.children
	if l.children == 0 {
		size += length
	}
	if size+children > uint64(len(data)) {
		return 0, 0, errShort
	}
	return size, children, nil
}
