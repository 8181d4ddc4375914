package core

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/billet-sched/billet/internal/protocol"
)

// Seals let a pool believe what an agent tells of lost history: the pool's secret is as old
// as its ledger, so only a writer of this pool can have made one.

// seal hashes three numbers and some texts with the secret. Cutting the hash short keeps it from being extended.
func (s *State) seal(a, b, c uint64, texts ...string) uint64 {
	data := append(make([]byte, 0, 256), s.secret...)
	for _, n := range [...]uint64{a, b, c} {
		data = binary.BigEndian.AppendUint64(data, n)
	}
	for _, text := range texts {
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}

func (s *State) sealed(stamp protocol.Stamp) protocol.Stamp {
	stamp.Seal = s.seal(stamp.Incarnation, stamp.Ledger, stamp.Writer)
	return stamp
}

// foreign reports whether a stamp is another pool's, or made up.
func (s *State) foreign(stamp protocol.Stamp) bool { return stamp != s.sealed(stamp) }

// sealOf binds an attempt to the host that was ordered to start it.
func (s *State) sealOf(h *host, a *protocol.Holding) uint64 {
	return s.seal(uint64(a.Number), a.Print, 0, h.ID(), a.Key, a.Task, a.Owner, a.Context)
}
