package protocol

// Code says what kind of fault a rejection is for, so that no program has to read its words.
type Code string

// The codes. A rejection that the first release stored has none.
const (
	// CodeInvalid is for a message that is malformed, or that asks for something impossible.
	CodeInvalid Code = "invalid"
	// CodeNotFound is for a task, context, service, partition, queue or host that the pool does not have.
	CodeNotFound Code = "not-found"
	// CodeForbidden is for what only an owner or an administrator may do.
	CodeForbidden Code = "forbidden"
	// CodeConflict is for a request that the pool's present state rules out, such as a taken id.
	CodeConflict Code = "conflict"
	// CodeLimit is for work that would take the pool or an owner over a limit.
	CodeLimit Code = "limit"
	// CodeMissingFiles is for an input that the file store does not have. The client uploads it, and submits again.
	CodeMissingFiles Code = "missing-files"
)

// Rejection is why one document of a submission, or one request, was refused.
type Rejection struct {
	Document int    `json:"document,omitempty"`
	Reason   string `json:"reason"`
	Code     Code   `json:"code,omitempty"`
}
