package bus

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	contentType = "Content-Type"
	msgpackType = "application/msgpack"
	traceparent = "traceparent"
)

// header reads a header in any letter case. NATS headers are case-sensitive, but
// HTTP libraries and OpenTelemetry's carriers respell them.
func header(h nats.Header, name string) string {
	if value := h.Get(name); value != "" {
		return value
	}
	for key, values := range h {
		if strings.EqualFold(key, name) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

// Traceparent returns a message's W3C trace context, or "".
func Traceparent(h nats.Header) string { return header(h, traceparent) }

// EncodingOf returns how a public message is encoded: JSON unless it says otherwise.
func EncodingOf(h nats.Header) api.Encoding {
	mediaType, _, _ := strings.Cut(header(h, contentType), ";")
	switch strings.ToLower(strings.TrimSpace(mediaType)) {
	case msgpackType, "application/x-msgpack", "application/vnd.msgpack":
		return api.MessagePack
	}
	return api.JSON
}

// NewMessage encodes v as a public message. trace may be empty.
func NewMessage(subject string, v any, enc api.Encoding, trace string) (*nats.Msg, error) {
	msg := nats.NewMsg(subject)
	var err error
	if enc == api.MessagePack {
		msg.Header.Set(contentType, msgpackType)
		msg.Data, err = codec.Marshal(v)
	} else {
		msg.Data, err = json.Marshal(v)
	}
	if err != nil {
		return nil, fmt.Errorf("encode a message for %s: %w", subject, err)
	}
	if trace != "" {
		msg.Header.Set(traceparent, trace)
	}
	return msg, nil
}

// Decode reads an event or an activity record into v.
func Decode(data []byte, enc api.Encoding, v any) error {
	if enc == api.MessagePack {
		return codec.Unmarshal(data, v)
	}
	return json.Unmarshal(data, v)
}
