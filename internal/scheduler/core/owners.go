package core

import (
	"cmp"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// DefaultMaxTasks bounds the tasks that have not ended, and so a pool's memory.
	DefaultMaxTasks = 2_000_000
	// smallShare is the part of that limit which an owner may have in any case, so that one cannot shut out the rest.
	smallShare = 200
	// maxOwnerBytes bounds the text that the pool holds for one owner's tasks.
	maxOwnerBytes = 128 << 20
	// freeBytes of each entry do not count, since the limit on tasks covers them.
	freeBytes = 256
)

// account is what one owner's tasks hold.
type account struct {
	// open counts those that have not ended. bytes includes the ended ones that are kept.
	open, bytes int
}

func (s *State) adjustOwner(owner string, open, bytes int) {
	a := s.accounts[owner]
	a.open += open
	a.bytes += bytes
	s.openTasks += open
	if a == (account{}) {
		delete(s.accounts, owner)
	} else {
		s.accounts[owner] = a
	}
}

func (t *task) bytes() int { return bytesOf(t.spec, t.command, t.env) }

// bytesOf returns what an entry counts for. An array counts once.
func bytesOf(spec *api.Task, command []string, env map[string]string) int {
	n := textBytes(command) + textBytes(spec.After) + textBytes(spec.Tags)
	for name, value := range env {
		n += len(name) + len(value)
	}
	for label, r := range spec.Require {
		n += len(label) + textBytes(r.In) + textBytes(r.Not)
	}
	if a := spec.Avoid; a != nil {
		n += textBytes(a.Zones) + textBytes(a.Pods) + textBytes(a.Clusters) + textBytes(a.Hosts)
	}
	return max(0, n-freeBytes)
}

// textBytes counts each text's header too, so that many short ones are not free.
func textBytes(texts []string) int {
	const header = 16
	n := header * len(texts)
	for _, text := range texts {
		n += len(text)
	}
	return n
}

// makeRoom checks that the pool can hold more of an owner's tasks. The owner's own ended ones make way first, except those that the entries name.
func (s *State) makeRoom(owner string, tasks, bytes int, entries []api.Task) error {
	maxOpen := cmp.Or(s.cfg.MaxTasks, DefaultMaxTasks)
	if tasks > 0 && s.openTasks+tasks > maxOpen && s.accounts[owner].open+tasks > maxOpen/smallShare {
		return refuse(protocol.CodeLimit, "the pool has %d tasks that have not ended, and %d more would pass its limit of %d: submit these once some have", s.openTasks, tasks, maxOpen)
	}
	fits := func() bool { return bytes == 0 || s.accounts[owner].bytes+bytes <= maxOwnerBytes }
	if !fits() {
		keep := map[string]bool{}
		for i := range entries {
			keep[entries[i].ID] = true
			for _, id := range entries[i].After {
				keep[id] = true
			}
		}
		// Freeing more than is needed keeps the search rare.
		s.forgetLarge(owner, bytes+maxOwnerBytes/8, keep)
	}
	if !fits() {
		return refuse(protocol.CodeLimit, "the commands and env of %s's tasks hold %d MiB in the pool, and these would pass the limit of %d MiB for one owner: "+
			"put large input in a file or use an array, or submit these a minute after others have ended", owner, s.accounts[owner].bytes>>20, maxOwnerBytes>>20)
	}
	return nil
}

// checkServiceBytes applies the same limit to an owner's services, as they would be after a change.
func (s *State) checkServiceBytes(owner string, changed []api.Service) error {
	if len(changed) == 0 {
		return nil
	}
	sizes := map[string]int{}
	for name, v := range s.services {
		if v.owner == owner {
			sizes[name] = serviceBytes(v.spec)
		}
	}
	growth := 0
	for i := range changed {
		size := serviceBytes(&changed[i])
		growth += size - sizes[changed[i].Name]
		sizes[changed[i].Name] = size
	}
	total := 0
	for _, size := range sizes {
		total += size
	}
	if growth > 0 && total > maxOwnerBytes {
		return refuse(protocol.CodeLimit, "the commands and env of %s's services would pass the limit of %d MiB for one owner: put large input in a file", owner, maxOwnerBytes>>20)
	}
	return nil
}

func serviceBytes(v *api.Service) int {
	return bytesOf(&api.Task{Tags: v.Tags, Require: v.Require}, slices.Concat(v.Command, v.Ready, v.OnRoleChange), v.Env)
}
