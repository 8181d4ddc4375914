package ledger

import "github.com/billet-sched/billet/internal/protocol/codec"

// Older reports whether a record is in an earlier format than this release writes.
func Older(data []byte) bool {
	var format struct {
		Version int `json:"v"`
	}
	return codec.Unmarshal(data, &format) == nil && format.Version < Version
}
