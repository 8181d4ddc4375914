package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/text/spelling"
	"github.com/billet-sched/billet/pkg/api"
)

// The fixed words that flags take. States are in the order of a life.
var (
	taskStates = []api.TaskState{api.Pending, api.Assigned, api.Running, api.Succeeded, api.Failed, api.Cancelled, api.Lost}
	hostStates = []api.HostState{
		api.HostUp, api.HostOverloaded, api.HostPaused, api.HostQuarantined, api.HostDraining, api.HostDrained, api.HostDisabled, api.HostLost,
	}
	exclusivities = []api.Exclusivity{api.Shared, api.ContextExclusive, api.Exclusive}
	eventKinds    = []api.EventKind{
		api.EventRejected, api.EventQueued, api.EventReserved, api.EventUnreserved, api.EventPreempting, api.EventAssigned, api.EventStarted,
		api.EventRetrying, api.EventReclaimed, api.EventExited, api.EventSucceeded, api.EventFailed, api.EventCancelled, api.EventLost,
		api.EventHostUp, api.EventHostLost, api.EventHostDraining, api.EventHostDrained, api.EventHostUndrained,
		api.EventHostQuarantined, api.EventHostReleased, api.EventSettings, api.EventPoolRewound,
		api.EventServiceUpdated, api.EventServiceDeleted, api.EventRebalance, api.EventReplicaAdded, api.EventReplicaReady,
		api.EventReplicaFailing, api.EventReplicaUpdated, api.EventRoleChanged, api.EventRoleTaken, api.EventReplicaStopping, api.EventReplicaDropped,
		api.EventPartitionWaiting, api.EventPartitionResumed,
	}
)

// choice is the value of a flag that takes fixed words.
type choice struct {
	valid []string
	// list means that it takes several, between commas or one at a time.
	list  bool
	shown string
	keep  func(word string)
}

// oneOf takes its default from *into.
func oneOf[T ~string](into *T, valid ...T) *choice {
	return &choice{valid: texts(valid), shown: string(*into), keep: func(word string) { *into = T(word) }}
}

func someOf[T ~string](into *[]T, valid ...T) *choice {
	return &choice{valid: texts(valid), list: true, keep: func(word string) { *into = append(*into, T(word)) }}
}

func (c *choice) String() string { return c.shown }

func (c *choice) Type() string {
	if c.list {
		return "stringSlice"
	}
	return "string"
}

func (c *choice) Set(text string) error {
	words := []string{text}
	if c.list {
		words = strings.Split(text, ",")
	}
	for _, typed := range words {
		word, err := choose(typed, c.valid)
		if err != nil {
			return err
		}
		c.keep(word)
	}
	c.shown = text
	return nil
}

// choose reads one of a fixed set of words as a document does, in any letter case.
func choose[T ~string](typed T, valid []T) (T, error) {
	if word := T(strings.ToLower(strings.TrimSpace(string(typed)))); slices.Contains(valid, word) {
		return word, nil
	}
	return "", errors.New(remedy(string(typed), texts(valid)))
}

// takesWord checks a command's only argument against its ValidArgs. Least is 0 if it can be left out.
func takesWord(what string, least int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && !slices.Contains(cmd.ValidArgs, args[0]) {
			return fmt.Errorf("unknown %s %q: %s", what, args[0], remedy(args[0], cmd.ValidArgs))
		}
		return takes("a "+what+": "+spelling.Alternatives(cmd.ValidArgs), least, 1)(cmd, args)
	}
}

func texts[T ~string](words []T) []string {
	list := make([]string, len(words))
	for i, word := range words {
		list[i] = string(word)
	}
	return list
}
