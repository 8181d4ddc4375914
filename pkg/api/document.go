// Package api owns what users write and read: documents, quantities, label
// requirements, events and the status of tasks and hosts.
//
// It is pure: it touches no network, clock or file. Field names are the same in
// YAML, JSON and MessagePack.
//
// A document is read in three steps: a parser turns its bytes into a tree (tree*.go), the
// decoder fills Go values from the tree (decode*.go, fields.go), and the validator checks
// those values. Documents built in Go go through the last step only.
package api

// Document is one submission. It is accepted or refused whole.
type Document struct {
	// Tasks are commands that run to an end, each on one host.
	Tasks []Task `json:"tasks,omitempty"`
	// Services are sets of replicas that are kept running, spread and balanced.
	Services []Service `json:"services,omitempty"`
	// Hosts are machines for billet plan and billet bench. A submission may not list any,
	// because a pool learns its hosts from their agents.
	Hosts []Host `json:"hosts,omitempty"`
	// Current says where replicas are. It is for billet plan only.
	Current []Replica `json:"current,omitempty"`
	// Settings are the pool's settings, for billet plan and billet bench.
	Settings *Settings `json:"settings,omitempty"`
	// Traceparent is a W3C trace context. It overrides the message's header, so that
	// documents sharing a message keep their own traces.
	Traceparent string `json:"traceparent,omitempty"`
}

func (Document) fieldOptions() optionsByName {
	return optionsByName{
		"hosts":    {planOnly: hostsRefused},
		"current":  {planOnly: currentRefused, maxItems: maxReplicas},
		"settings": {planOnly: settingsRefused},
		// A malformed traceparent is dropped, and does not get its document refused.
		"traceparent": {read: reads(func(_ *decoder, t tree) string { return copyText(validTraceparent(t[0].text)) })},
	}
}

// Defaults for fields that a document or a flag leaves out.
const (
	DefaultPool            = "default"
	DefaultQueue           = "default"
	DefaultMemoryThreshold = 90
)

// Encoding names a wire format.
type Encoding string

// The wire formats of submissions and of the public streams.
const (
	JSON        Encoding = "json"
	MessagePack Encoding = "msgpack"
)
