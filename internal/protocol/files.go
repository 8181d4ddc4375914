package protocol

import (
	"strings"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
)

// A tree of files is stored as chunks, each under the digest of its content, and is known by the digest
// of its manifest. Package files has the formats. Each owner's chunks are apart from every other's.
//
// Clients and hosts send the same requests to the store: a client on its query subject, and a host on
// its chunk subject, each with the operation's name as the last token. To store a tree, a sender asks
// which chunks are missing, puts those, and commits the manifest. Every request is safe to repeat.

// Digest is the SHA-256 of a chunk's uncompressed content, in lower-case hexadecimal.
type Digest string

// Valid reports whether the digest is well formed, and so is safe in a subject or a file name.
func (d Digest) Valid() bool {
	return len(d) == 64 && strings.Trim(string(d), "0123456789abcdef") == ""
}

// The operations of the file store.
const (
	OpFilesMissing Op[*MissingRequest, MissingReply] = "files-missing"
	OpFilesPut     Op[*PutRequest, EmptyReply]       = "files-put"
	OpFilesCommit  Op[*CommitRequest, EmptyReply]    = "files-commit"
	OpFilesGet     Op[*GetRequest, GetReply]         = "files-get"
	OpFilesOutputs Op[*OutputsRequest, OutputsReply] = "files-outputs"
)

// The failures that only the file store has.
const (
	// NoRoom means that the store or the owner's share of it is full. Asking again does not help.
	NoRoom FailureCode = "no-room"
	// Unannounced means that a client must send a ControlRequest with Announce, and then ask again.
	Unannounced FailureCode = "unannounced"
)

// FileScope says on whose behalf a request to the store is made. A digest alone grants nothing.
type FileScope struct {
	// Key is a host's attempt or replica. The host may read its inputs, and store its outputs.
	Key string `json:"key,omitempty"`
	// Source is the task whose outputs a host reads as inputs, as OutputsReply names it.
	Source string `json:"source,omitempty"`
	// Owner is whose files a client reads, by default its own. A client stores only its own.
	Owner string `json:"owner,omitempty"`
}

// MissingRequest asks which chunks the sender must put. The store keeps the others for a while, for the commit.
type MissingRequest struct {
	QueryHeader
	Scope FileScope `json:"scope"`
	// Chunks has at most MaxPage digests.
	Chunks []Digest `json:"chunks,omitempty"`
}

// MissingReply has indexes into the request's Chunks.
type MissingReply struct {
	Missing []int `json:"missing,omitempty"`
	// Room is how many more compressed bytes the owner may store, so that a sender can give up early.
	Room int64 `json:"room"`
}

// PutRequest stores one chunk. The store checks it against its digest, and replies once it is stored.
type PutRequest struct {
	QueryHeader
	Scope FileScope `json:"scope"`
	Chunk Digest    `json:"chunk"`
	// Data is compressed.
	Data codec.Bulk `json:"data"`
}

// CommitRequest makes a tree of chunks that are stored, so that a document or a report can name it.
// It fails as NotFound if a chunk is missing, and the sender then starts again.
type CommitRequest struct {
	QueryHeader
	Scope    FileScope `json:"scope"`
	Manifest Digest    `json:"manifest"`
}

// GetRequest reads one chunk of a tree. The manifest is itself one of the tree's chunks.
type GetRequest struct {
	QueryHeader
	Scope    FileScope `json:"scope"`
	Manifest Digest    `json:"manifest"`
	Chunk    Digest    `json:"chunk"`
}

// GetReply has the chunk, compressed.
type GetReply struct {
	Data codec.Bulk `json:"data"`
}

// OutputsRequest lists the outputs of a task, of an array's tasks, or of a context's.
type OutputsRequest struct {
	QueryHeader
	Scope   FileScope `json:"scope"`
	Task    string    `json:"task,omitempty"`
	Context string    `json:"context,omitempty"`
	// Attempt counts from 1, and is for a single task. Zero is the latest that has ended.
	Attempt int    `json:"attempt,omitempty"`
	Page    string `json:"page,omitempty"`
}

// OutputsReply has the tasks that name outputs, in order of arrival.
type OutputsReply struct {
	Outputs []TaskOutputs `json:"outputs,omitempty"`
	Page    string        `json:"page,omitempty"`
}

// AllOutputs sends a request through ask, once for each page, and joins the replies.
func AllOutputs(request OutputsRequest, ask func(*OutputsRequest) (*OutputsReply, error)) ([]TaskOutputs, error) {
	var all []TaskOutputs
	for {
		reply, err := ask(&request)
		if err != nil {
			return nil, err
		}
		all = append(all, reply.Outputs...)
		if reply.Page == "" {
			return all, nil
		}
		request.Page = reply.Page
	}
}

// TaskOutputs is where one task's outputs are.
type TaskOutputs struct {
	Task  string        `json:"task"`
	Owner string        `json:"owner"`
	State api.TaskState `json:"state"`
	// Dir is where they go among those of the request: nowhere else for a single task,
	// under the index for an array, and under the task's id for a context.
	Dir string `json:"dir,omitempty"`
	// Manifest is empty if the attempt stored none, or the task has had no attempt that ended.
	Manifest Digest `json:"manifest,omitempty"`
	// Inputs are given for a single task, so that a client can tell which outputs are unchanged inputs.
	Inputs []api.Input `json:"inputs,omitempty"`
}

// Tree names a stored tree of files.
type Tree struct {
	Owner    string
	Manifest Digest
}
