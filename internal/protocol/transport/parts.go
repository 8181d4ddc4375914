package transport

import (
	"crypto/rand"
	"fmt"

	"github.com/nats-io/nats.go"
)

const (
	partHeader = "Billet-Part"
	// HeaderRoom is kept free of a server's payload limit, which counts headers.
	HeaderRoom = 1 << 10
	// maxPart is NATS's default limit, so that a stored part fits any server.
	maxPart = 1 << 20
	// maxWhole bounds what an Assembler buffers.
	maxWhole = 256 << 20
)

// PartSize is the most data that Billet puts in one internal message.
func PartSize(nc *nats.Conn) int {
	limit := int(nc.MaxPayload())
	if limit <= 0 || limit > maxPart {
		limit = maxPart
	}
	return max(limit-HeaderRoom, limit/2)
}

// PublishParts publishes data, in several messages if one cannot hold it.
func PublishParts(nc *nats.Conn, subject string, data []byte) error {
	size := PartSize(nc)
	if len(data) <= size {
		return nc.Publish(subject, data)
	}
	id := rand.Text()
	count := (len(data) + size - 1) / size
	for i := range count {
		msg := nats.NewMsg(subject)
		msg.Header.Set(partHeader, fmt.Sprintf("%s %d %d", id, i, count))
		msg.Data = data[i*size : min((i+1)*size, len(data))]
		if err := nc.PublishMsg(msg); err != nil {
			return err
		}
	}
	return nil
}

// Assembler joins what PublishParts split. Data that loses a part is dropped
// whole, like any lost message. The zero value is ready to use.
type Assembler struct {
	id   string
	next int
	data []byte
}

// Add takes the next message of one subject, and returns the data once it is whole.
func (a *Assembler) Add(msg *nats.Msg) (data []byte, whole bool) {
	part := msg.Header.Get(partHeader)
	if part == "" {
		return msg.Data, true
	}
	var id string
	var i, count int
	if _, err := fmt.Sscanf(part, "%s %d %d", &id, &i, &count); err != nil {
		return nil, false
	}
	if i == 0 {
		*a = Assembler{id: id}
	}
	if id != a.id || i != a.next || len(a.data) > maxWhole {
		*a = Assembler{}
		return nil, false
	}
	a.data = append(a.data, msg.Data...)
	a.next++
	if a.next < count {
		return nil, false
	}
	data = a.data
	*a = Assembler{}
	return data, true
}
