package protocol

// A host sends the pool the output of its ended attempts, so that it outlives the host. Package
// logbatch has the format. The request goes on the host's chunk subject, and is safe to repeat.
// The first release's workers do not listen there.

// OpLogsPut stores a batch of output. The pool passes over attempts that it did not give to the sender.
const OpLogsPut Op[*LogsRequest, EmptyReply] = "logs-put"

// MaxStoredOutput is how much of one attempt's output the pool stores whole.
// Of more, it stores half as much of the beginning and of the end.
const MaxStoredOutput = 32 << 20

// LogsRequest carries output to the pool.
type LogsRequest struct {
	QueryHeader
	// Batch is a packed list of LogPage.
	Batch []byte `json:"batch"`
}

// LogPage is a page of an ended attempt's output. An attempt's pages are sent in order, and the last is Done.
type LogPage struct {
	Key    string `json:"key"`
	Task   string `json:"task"`
	Number int    `json:"number"`
	// Fingerprint is the task's. The worker sets it.
	Fingerprint uint64 `json:"print,omitempty"`
	Output      Output `json:"output"`
}
