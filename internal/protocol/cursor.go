package protocol

// Cursor is a position in the two inbox streams.
type Cursor struct {
	Submissions uint64 `json:"submissions,omitempty"`
	Control     uint64 `json:"control,omitempty"`
}

// Reached reports whether c is at or past d in both streams.
func (c Cursor) Reached(d Cursor) bool {
	return c.Submissions >= d.Submissions && c.Control >= d.Control
}

// Furthest returns the later of c and d in each stream.
func (c Cursor) Furthest(d Cursor) Cursor {
	return Cursor{Submissions: max(c.Submissions, d.Submissions), Control: max(c.Control, d.Control)}
}

// Earliest returns the earlier of c and d in each stream.
func (c Cursor) Earliest(d Cursor) Cursor {
	return Cursor{Submissions: min(c.Submissions, d.Submissions), Control: min(c.Control, d.Control)}
}
