package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// A journal is a line of text that names its format, and then frames. A frame is
// a length, a CRC-32 and a record in MessagePack.
const (
	magic       = "billet agent journal, format "
	version     = 1
	frameHeader = 8
)

var errDamaged = errors.New("it is damaged; moving it away makes this a new agent, whose earlier tasks are stopped and lost")

// record is one frame's content. The first has every field.
type record struct {
	Instance string           `json:"instance,omitempty"`
	Owner    *Owner           `json:"owner,omitempty"`
	Change   reconcile.Change `json:"change"`
}

func (c *Contents) apply(r record) {
	if r.Instance != "" {
		c.Instance = r.Instance
	}
	if r.Owner != nil {
		c.Owner = *r.Owner
	}
	c.State.Apply(r.Change)
}

func header() []byte { return fmt.Appendf(nil, "%s%d\n", magic, version) }

func frame(r record) []byte { return framed(codec.MustMarshal(r)) }

func framed(body []byte) []byte {
	data := binary.BigEndian.AppendUint32(make([]byte, 0, frameHeader+len(body)), uint32(len(body)))
	return append(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(body)), body...)
}

// unframe returns the body of the frame that data begins with, or nil.
func unframe(data []byte) []byte {
	if len(data) < frameHeader {
		return nil
	}
	size := binary.BigEndian.Uint32(data)
	sum := binary.BigEndian.Uint32(data[4:])
	rest := data[frameHeader:]
	if size == 0 || uint64(size) > uint64(len(rest)) || crc32.ChecksumIEEE(rest[:size]) != sum {
		return nil
	}
	return rest[:size]
}

// parse also returns the length of data without a torn tail.
func parse(data []byte) (Contents, int, error) {
	length := len(data)
	line, data, _ := bytes.Cut(data, []byte{'\n'})
	digits, ok := bytes.CutPrefix(line, []byte(magic))
	format, err := strconv.Atoi(string(digits))
	if !ok || err != nil {
		return Contents{}, 0, errDamaged
	}
	if format > version {
		return Contents{}, 0, fmt.Errorf("it is in format %d, and this agent reads up to format %d; "+
			"run a newer runtime-agent", format, version)
	}

	var c Contents
	for body := unframe(data); body != nil; body = unframe(data) {
		var r record
		if codec.Unmarshal(body, &r) != nil {
			return Contents{}, 0, errDamaged
		}
		c.apply(r)
		data = data[frameHeader+len(body):]
	}
	if c.Instance == "" || !torn(data) {
		return Contents{}, 0, errDamaged
	}
	return c, length - len(data), nil
}

// torn reports whether tail can be an append that a crash cut short. Each frame
// is synced before the next is written, so a whole frame after a bad one means
// that something already acted on has been lost.
func torn(tail []byte) bool {
	for i := range tail {
		if unframe(tail[i:]) != nil {
			return false
		}
	}
	return true
}
