package ledger

import "github.com/billet-sched/billet/internal/protocol/codec"

// versionOf reads a record's version alone, since a newer format may give other fields other types.
func versionOf(data []byte) (int, error) {
	var format struct {
		Version int `json:"v"`
	}
	err := codec.Unmarshal(data, &format)
	return format.Version, err
}

// Older reports whether a record is in an earlier format than this release writes.
func Older(data []byte) bool {
	version, err := versionOf(data)
	return err == nil && version < Version
}
