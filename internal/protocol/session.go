package protocol

import (
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// A session joins a client, its caller, to a process on a host. It carries either an attempt's standard
// input, or all the streams of a command that runs beside an attempt or a replica. The supervisor holds
// its state. Every request names offsets or a sequence number, so it is safe to repeat.

const (
	// CallerTimeout is how long a caller may be silent before it counts as gone.
	CallerTimeout = 30 * time.Second
	// InputWindow is the most input that a host holds beyond what the process has read.
	InputWindow = 1 << 20
)

// SessionQuery asks a worker to pass a SessionRequest on to the host of a task or a replica.
type SessionQuery struct {
	QueryHeader
	Task string `json:"task,omitempty"`
	// Replica, an id, may stand in for Task.
	Replica string `json:"replica,omitempty"`
	// Past is the key of an attempt that the caller has seen end. With no key in the
	// request, the query is held until the task has another attempt.
	Past    string         `json:"past,omitempty"`
	Request SessionRequest `json:"request"`
}

// SessionReply has the host's answer. It is empty while there is no attempt to ask about.
type SessionReply struct {
	// Key and Host name the attempt or the replica that the answer is about.
	Key  string `json:"key,omitempty"`
	Host string `json:"host,omitempty"`
	// Final means that the task has ended, and will have no other attempt.
	Final bool `json:"final,omitempty"`
	// Unsupported means that the host's agent lacks FeatureSessions.
	Unsupported bool         `json:"unsupported,omitempty"`
	State       SessionState `json:"state"`
}

// SessionRequest is one exchange of a session. Any request shows that the caller lives.
type SessionRequest struct {
	// Key is that of the attempt or the replica. A caller's first request leaves it to the worker.
	Key string `json:"key,omitempty"`
	// Caller is api.Stdin.From or, with Exec, a random name for the command.
	Caller string `json:"caller"`
	Exec   bool   `json:"exec,omitempty"`
	// Command, with Terminal if it is to have one, starts the command unless that has been done.
	Command  []string      `json:"command,omitempty"`
	Terminal *api.Terminal `json:"terminal,omitempty"`

	// Data is the input from Offset on. EOF means that none follows it.
	Offset int64  `json:"offset,omitempty"`
	Data   []byte `json:"data,omitempty"`
	EOF    bool   `json:"eof,omitempty"`
	// Wait holds the reply for up to MaxHold, until the process has read more than Consumed bytes or has ended.
	Wait     bool  `json:"wait,omitempty"`
	Consumed int64 `json:"consumed,omitempty"`

	// Read asks instead for up to so many bytes of a command's output from Offset on, and is held
	// until there is some. The host drops what lies before Offset.
	Read int `json:"read,omitempty"`

	// Resize changes the window, and Signal names a signal for a command, such as SIGINT.
	// They take effect only if Sequence is above that of every earlier request.
	Sequence int           `json:"sequence,omitempty"`
	Resize   *api.Terminal `json:"resize,omitempty"`
	Signal   string        `json:"signal,omitempty"`

	// Leave says why the caller will send nothing more, though its input has not ended.
	Leave string `json:"leave,omitempty"`
}

// SessionState answers a SessionRequest.
type SessionState struct {
	// Unstarted means that the host has yet to start the attempt.
	Unstarted bool `json:"unstarted,omitempty"`
	// Refusal says why there is no such session.
	Refusal string `json:"refusal,omitempty"`
	// Received counts the bytes of input that the host has had, and Consumed those that the process has read.
	Received int64         `json:"received,omitempty"`
	Consumed int64         `json:"consumed,omitempty"`
	Output   []OutputPiece `json:"output,omitempty"`
	// Ended means that the process has ended and, in answer to Read, that no output follows.
	Ended bool `json:"ended,omitempty"`
	// ExitCode is a command's, as a shell would give it. Reason is set if it did not start, or was ended for it.
	ExitCode int    `json:"exit_code,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

// OutputPiece is a part of a command's stdout or stderr.
type OutputPiece struct {
	Stderr bool   `json:"stderr,omitempty"`
	Data   []byte `json:"data"`
}

// SessionOverhead is more than a session's message encodes to, beside its data.
const SessionOverhead = 2048
