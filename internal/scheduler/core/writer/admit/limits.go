package admit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// DefaultMaxTasks bounds the tasks that have not ended, and so a pool's memory.
	DefaultMaxTasks = 2_000_000
	// An owner may have one in smallShare of that limit in any case, so that one cannot shut out the rest.
	smallShare           = 200
	defaultMaxOwnerBytes = 128 << 20
)

func (g *Gate) maxOwnerBytes() int { return cmp.Or(g.Config.MaxOwnerBytes, defaultMaxOwnerBytes) }

// makeRoom checks that the pool can hold a document's new tasks. The owner's own
// ended ones make way first, except those that the document names.
func (g *Gate) makeRoom(d *document) error {
	tasks, size := d.newTasks, d.newBytes
	open, limit := g.Tasks.OpenCount(), cmp.Or(g.Config.MaxTasks, DefaultMaxTasks)
	if tasks > 0 && open+tasks > limit && g.Tasks.Account(d.client).Open+tasks > limit/smallShare {
		return step.Refuse(protocol.CodeLimit,
			"the pool has %d tasks that have not ended, and %d more would pass its limit of %d: submit these once some have", open, tasks, limit)
	}
	maxOwnerBytes := g.maxOwnerBytes()
	fits := func() bool { return size == 0 || g.Tasks.Account(d.client).Bytes+size <= maxOwnerBytes }
	if fits() {
		return nil
	}
	keep := maps.Clone(d.ids)
	for i := range d.Tasks {
		for _, id := range d.Tasks[i].After {
			keep[id] = true
		}
	}
	// Freeing more than is needed keeps the search rare.
	g.lifecycle.ForgetLarge(d.client, size+maxOwnerBytes/8, keep)
	if fits() {
		return nil
	}
	return step.Refuse(protocol.CodeLimit,
		"the commands and env of %s's tasks hold %d MiB in the pool, and these would pass the limit of %d MiB for one owner: "+
			"put large input in a file or use an array, or submit these a minute after others have ended, unless those are kept for their outputs",
		d.client, g.Tasks.Account(d.client).Bytes>>20, maxOwnerBytes>>20)
}

// checkServiceBytes applies the same limit to an owner's services, as they would be after a document.
func (g *Gate) checkServiceBytes(d *document) error {
	if len(d.Services) == 0 {
		return nil
	}
	sizes, before := map[string]int{}, 0
	for _, v := range g.Services.All() {
		if v.Owner() == d.client {
			sizes[v.Name()] = serviceBytes(v.Spec())
			before += sizes[v.Name()]
		}
	}
	after := before
	for i := range d.Services {
		spec := &d.Services[i]
		after -= sizes[spec.Name]
		sizes[spec.Name] = serviceBytes(spec)
		after += sizes[spec.Name]
	}
	if after > before && after > g.maxOwnerBytes() {
		return step.Refuse(protocol.CodeLimit,
			"the commands and env of %s's services would pass the limit of %d MiB for one owner: put large input in a file",
			d.client, g.maxOwnerBytes()>>20)
	}
	return nil
}

func serviceBytes(v *api.Service) int {
	return task.BytesOf(&api.Task{
		Command: slices.Concat(v.Entrypoint, v.Command, v.Ready, v.OnRoleChange),
		Env:     v.Env, Inputs: v.Inputs, Mounts: v.Mounts, Tags: v.Tags, Require: v.Require,
	})
}
