package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/pkg/api"
)

// maxWriters is how many earlier writers' last fencing tokens are kept.
const maxWriters = 256

// history is what tells the ledger's own past from one that the store has lost.
type history struct {
	// secret keys the MACs. It is as old as the ledger, so only a writer of this pool can have made one.
	secret string
	// writers has the last fencing tokens of the earlier writers.
	writers   []protocol.FencingToken
	epochLift uint64
}

// Streams is where the other streams end, as a new writer finds them.
type Streams struct {
	Inbox     protocol.Cursor
	LastEvent uint64
	// Followed means that the worker has been applying commits as they were made.
	Followed bool
}

// Takeover returns the commit with which a worker starts to write. An empty encoding keeps
// the pool's, and the secret is used only if the pool has none.
func (v *View) Takeover(now time.Time, found Streams, encoding api.Encoding, secret string) *change.Commit {
	c := &change.Commit{
		Incarnation: v.at.Token.Incarnation, Number: v.at.Commit(), Time: now,
		FirstEvent: v.at.NextEvent, Encoding: cmp.Or(encoding, v.encoding),
		// An inbox that was emptied numbers its messages afresh.
		Cursor: v.cursor.Earliest(found.Inbox),
		// The time serves as a name that no lost history has used.
		Writer: uint64(now.UnixNano()),
	}
	if c.Writer == v.at.Token.Writer || c.Writer == 0 {
		c.Writer++
	}
	if v.secret == "" {
		c.Secret = secret
	}
	if c.Number == 1 || found.LastEvent >= v.at.NextEvent {
		c.Incarnation = incarnationAfter(c.Incarnation, now)
		c.FirstEvent = found.LastEvent + 1
	}
	return c
}

// incarnationAfter draws on the time so that a ledger begun afresh is newer than any that agents remember.
func incarnationAfter(last uint64, now time.Time) uint64 {
	return max(last+1, uint64(max(0, now.UnixMilli())))
}

// changeWriter applies the head of a takeover.
func (s *State) changeWriter(c *change.Commit) {
	s.secret = cmp.Or(s.secret, c.Secret)
	if c.Number > 1 {
		s.writers = append(s.writers[max(0, len(s.writers)+1-maxWriters):], s.at.Token)
	}
	s.at.Token.Writer = c.Writer
	s.rejections.rewind(c.Cursor)
}

// EpochLift is added to the epochs of roles, to put them above those of lost histories.
func (v *View) EpochLift() uint64 { return v.epochLift }

// NextEpoch is the epoch of a role that the next change gives.
func (v *View) NextEpoch() uint64 { return v.epochLift + v.at.NextEvent }

// FromLostHistory reports whether the pool gave out a fencing token that its ledger does not hold.
func (v *View) FromLostHistory(token protocol.FencingToken) bool {
	return !v.holds(token) && !v.Foreign(token)
}

func (v *View) holds(token protocol.FencingToken) bool {
	last := v.at.Token
	if token.Writer != last.Writer {
		i := slices.IndexFunc(v.writers, func(w protocol.FencingToken) bool { return w.Writer == token.Writer })
		if i < 0 && len(v.writers) < maxWriters {
			return false
		}
		last = v.writers[max(0, i)]
	}
	return token.Compare(last) <= 0
}

// Sign adds the MAC to a fencing token.
func (v *View) Sign(token protocol.FencingToken) protocol.FencingToken {
	token.MAC = v.mac(token.Incarnation, token.Ledger, token.Writer)
	return token
}

// Foreign reports whether a fencing token is another pool's, or made up.
func (v *View) Foreign(token protocol.FencingToken) bool { return token != v.Sign(token) }

// AttemptMAC binds an attempt to the host that was ordered to start it.
func (v *View) AttemptMAC(h *host.Host, a *protocol.InventoryEntry) uint64 {
	return v.mac(uint64(a.Number), a.Fingerprint, 0, h.ID(), a.Key, a.Task, a.Owner, a.Context)
}

// mac hashes three numbers and some texts with the secret. Cutting the hash short keeps it from being extended.
func (v *View) mac(a, b, c uint64, texts ...string) uint64 {
	data := append(make([]byte, 0, 256), v.secret...)
	for _, n := range [...]uint64{a, b, c} {
		data = binary.BigEndian.AppendUint64(data, n)
	}
	for _, text := range texts {
		data = binary.AppendUvarint(data, uint64(len(text)))
		data = append(data, text...)
	}
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}
