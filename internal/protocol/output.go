package protocol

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
	Ran    bool         `json:"ran,omitempty"`
	Reader OutputReader `json:"reader,omitempty"`
	// Session, if set, is asked in place of output, and the answer is a SessionState.
	Session *SessionRequest `json:"session,omitempty"`
}

// OutputReader says how a client reads output. A worker passes it on to the agent.
type OutputReader struct {
	// Follower, if set, is a random name for one reader. The host keeps all output past the
	// request's offsets for it, and slows the task if it must, until the follower has
	// read it, has left, or has been silent for too long.
	Follower string `json:"follower,omitempty"`
	// Renew only shows that the follower lives, and Leave that it has gone. Neither reads.
	Renew bool `json:"renew,omitempty"`
	Leave bool `json:"leave,omitempty"`
	// Tail, if above zero, skips all but the last so many bytes of both streams together.
	Tail int64 `json:"tail,omitempty"`
}

// Output answers an OutputRequest with as much as fits in one message.
type Output struct {
	Stdout Chunk `json:"stdout"`
	Stderr Chunk `json:"stderr"`
	// Runs gives the order of writing, as lengths to take from Stdout.Data and Stderr.Data in
	// turn, beginning with stdout. What they leave of stdout comes before what they leave of stderr.
	Runs []int `json:"runs,omitempty"`
	// Printed is how many bytes both streams together are known to have had.
	Printed int64 `json:"printed,omitempty"`
	// Done means that the attempt has ended and nothing follows these chunks.
	Done bool `json:"done,omitempty"`
	// Cut comes with Done, and says why more may be missing than Dropped has counted.
	Cut   string `json:"cut,omitempty"`
	Error string `json:"error,omitempty"`
	// Stored means that the answer comes from the pool's store, and not from the host.
	Stored bool `json:"stored,omitempty"`
}

// Chunk is a piece of one output stream.
type Chunk struct {
	// Dropped counts the bytes between the offset asked for and Data that the host does not have.
	Dropped int64  `json:"dropped,omitempty"`
	Data    []byte `json:"data,omitempty"`
	// Next is the offset to ask for next.
	Next int64 `json:"next"`
}
