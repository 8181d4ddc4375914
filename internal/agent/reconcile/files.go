package reconcile

import (
	"strings"

	"github.com/billet-sched/billet/internal/protocol"
)

// Files is what an agent must remember of an attempt's files, to finish their transfers after a restart.
type Files struct {
	// Inputs and Image mean that it has those. An order names them again for as long as it has not started.
	Image   bool     `json:"image,omitempty"`
	Inputs  bool     `json:"inputs,omitempty"`
	Outputs []string `json:"outputs,omitempty"`
	Workdir string   `json:"workdir,omitempty"`
}

func filesOf(a protocol.Attempt) *Files {
	if len(a.Inputs)+len(a.Outputs) == 0 && a.Workdir == "" && a.Image == "" {
		return nil
	}
	return &Files{Image: a.Image != "", Inputs: len(a.Inputs) > 0, Outputs: a.Outputs, Workdir: a.Workdir}
}

// Active returns the entry of an attempt that has not ended.
func (rc *Reconciler) Active(key string) (_ Entry, ok bool) {
	if e := rc.entries[key]; e != nil && !e.Ended() {
		return e.Entry, true
	}
	return Entry{}, false
}

// Transferring reports the transfer that an attempt is waiting for, if its description has changed.
func (rc *Reconciler) Transferring(key, description string) {
	if e := rc.entries[key]; e != nil && !e.Ended() && e.transfer != description {
		e.transfer = description
		rc.report(e)
	}
}

// resume has an attempt started, if an order has brought what it waited for: its command, or its image's digest.
func (rc *Reconciler) resume(e *entry, a protocol.Attempt) {
	if !e.interrupted && (e.resolved == "" || a.ImageDigest == "") {
		return
	}
	if refusals := rc.missingFeatures(a); len(refusals) > 0 {
		rc.end(e, protocol.Report{Outcome: protocol.Declined, Reason: strings.Join(refusals, "; ")})
		return
	}
	e.interrupted = false
	e.resolved = ""
	rc.effects.Start = append(rc.effects.Start, a)
}

// declineInterrupted gives back the interrupted attempts that a full order has kept without their commands.
func (rc *Reconciler) declineInterrupted() {
	for _, e := range rc.sorted() {
		if e.interrupted {
			rc.end(e, protocol.Report{Outcome: protocol.Declined, Reason: reasonRestarted})
		}
	}
}
