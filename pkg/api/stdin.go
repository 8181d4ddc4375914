package api

import (
	"math"
	"reflect"
)

// Stdin connects a task's standard input to a client that stays while the task runs.
type Stdin struct {
	// From is a random name that the client has chosen. The task takes input under no other.
	//schema:word
	From string `json:"from,omitempty"`
	// Optional lets the task run with no input on a host whose agent cannot forward any.
	Optional bool `json:"optional,omitempty"`
	// Terminal makes a pseudo-terminal the task's standard input, output and error.
	Terminal *Terminal `json:"terminal,omitempty"`
}

// Terminal describes a pseudo-terminal.
type Terminal struct {
	// Type is the value of TERM, such as xterm-256color.
	//schema:word
	Type string `json:"type,omitempty"`
	// Rows is the height of the window.
	//schema:range=0..65535
	Rows int `json:"rows,omitempty"`
	// Columns is the width of the window.
	//schema:range=0..65535
	Columns int `json:"columns,omitempty"`
}

// stdinOptions make a repeated submission the same task, whatever its client's input is.
func stdinOptions() options {
	return options{equal: func(_, _ reflect.Value) bool { return true }, example: "{from: NAME}"}
}

func (v *validator) stdin(t *Task) {
	in := t.Stdin
	if in == nil {
		return
	}
	v.refuse("stdin", t.Count > 0, "the tasks of an array cannot share one input: give them inputs instead")
	v.enter("stdin")
	defer v.leave()
	v.check("from", checkWord("from", in.From, ""))
	if in.Terminal == nil {
		return
	}
	v.refuse("optional", in.Optional, "a terminal cannot be optional: remove one of them")
	v.enter("terminal")
	defer v.leave()
	v.word("type", in.Terminal.Type)
	v.between("rows", in.Terminal.Rows, 0, math.MaxUint16)
	v.between("columns", in.Terminal.Columns, 0, math.MaxUint16)
}
