package wire

// OutputRequest asks an agent for what an attempt or a replica printed, from two offsets on.
type OutputRequest struct {
	Key    string `json:"key"`
	Stdout int64  `json:"stdout,omitempty"`
	Stderr int64  `json:"stderr,omitempty"`
	// Wait holds the reply for up to MaxHold, until there is output or an end.
	Wait bool `json:"wait,omitempty"`
	// Ended says that the pool has recorded the attempt's end. Without it, an
	// unknown key is an attempt whose order is still on its way.
	Ended bool `json:"ended,omitempty"`
	// Ran says that it may have had a process, so a host with no trace of it has removed its output.
	Ran bool `json:"ran,omitempty"`
}

// Output answers an OutputRequest with at most 256 KiB of each stream.
type Output struct {
	Stdout Chunk `json:"stdout"`
	Stderr Chunk `json:"stderr"`
	// Done means that the attempt has ended and nothing follows these chunks.
	Done  bool   `json:"done,omitempty"`
	Error string `json:"error,omitempty"`
}

// Chunk is a piece of one output stream.
type Chunk struct {
	// Dropped counts the bytes between the offset asked for and Data that the cap removed.
	Dropped int64  `json:"dropped,omitempty"`
	Data    []byte `json:"data,omitempty"`
	// Next is the offset to ask for next.
	Next int64 `json:"next"`
}
