package core

import (
	"cmp"
	"io"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/pkg/api"
)

// partLength is how many hosts, tasks or replicas one frame holds.
const partLength = 1024

// Snapshot is the stored state after one commit. It shares nothing that changes.
type Snapshot struct {
	pool  poolImage
	parts []partImage
}

// NextEvent returns the sequence that the next public event will have.
func (s *State) NextEvent() uint64 { return s.nextEvent }

// Snapshot copies the state. Call it between steps.
func (s *State) Snapshot() *Snapshot {
	p := &Snapshot{pool: s.image()}
	for hosts := range slices.Chunk(s.index.Hosts(), partLength) {
		var part partImage
		for _, account := range hosts {
			part.Hosts = append(part.Hosts, s.hosts[account.ID()].image())
		}
		p.parts = append(p.parts, part)
	}
	reachable, gangs := s.reachableTasks()
	for len(reachable) > 0 {
		part := partOf(reachable[:min(len(reachable), partLength)], gangs)
		p.parts, reachable = append(p.parts, part), reachable[len(part.Tasks):]
	}
	for _, v := range s.sortedServices() {
		image, replicas := v.image()
		p.parts = append(p.parts, partImage{Service: image})
		for some := range slices.Chunk(replicas, partLength) {
			p.parts = append(p.parts, partImage{Replicas: some})
		}
	}
	p.pool.Parts = len(p.parts)
	return p
}

// Encode writes what Restore reads.
func (p *Snapshot) Encode(w io.Writer) error {
	err := codec.WriteFrame(w, &p.pool)
	for i := 0; i < len(p.parts) && err == nil; i++ {
		err = codec.WriteFrame(w, &p.parts[i])
	}
	return err
}

func serials(tasks []*task) []uint64 {
	list := make([]uint64, len(tasks))
	for i, t := range tasks {
		list[i] = t.reference()
	}
	return list
}

func (s *State) image() poolImage {
	image := poolImage{
		Version: snapshotVersion, Tasks: len(s.tasks), Time: instantOf(s.committed), Stamp: s.stamp, Secret: s.secret, Writers: slices.Clone(s.writers),
		EpochLift: s.epochLift, Cursor: s.cursor, NextEvent: s.nextEvent, Encoding: s.encoding, Settings: s.settings, Serial: s.serial,
		Planners: s.index.Memory(), Dropped: s.rejections.forgotten, Ended: serials(s.ended), Warned: serials(s.warned),
	}
	for _, r := range s.rejections.list {
		image.Rejected = append(image.Rejected, rejectionImage{r.Refused, r.reason, r.code})
	}
	for _, id := range slices.Sorted(maps.Keys(s.dependents)) {
		if open := slices.DeleteFunc(slices.Clone(s.dependents[id]), func(t *task) bool { return !t.open() }); len(open) > 0 {
			image.Dependents = append(image.Dependents, dependentsImage{id, serials(open)})
		}
	}
	for _, h := range s.reservedHosts {
		for _, t := range h.reservers {
			r := reservationImage{Host: h.ID(), Task: t.serial, Progress: instantOf(h.progress), LostWork: h.lostWork, Preempts: t.preempts}
			for _, victim := range t.victims {
				r.Victims = append(r.Victims, victimImage{victim.serial, instantOf(victim.warning.deadline)})
			}
			image.Reservations = append(image.Reservations, r)
		}
	}
	for _, r := range s.copies {
		image.Copies = append(image.Copies, r.key)
	}
	image.Contexts = s.contextImages()
	for _, c := range s.cancellations {
		image.Cancellations = append(image.Cancellations, c.Cancellation)
	}
	for _, a := range s.unannounced {
		image.Unannounced = append(image.Unannounced, a.id)
	}
	for name, g := range s.contexts {
		if !g.begun && g.place == nil {
			image.Unbegun = append(image.Unbegun, name)
		}
	}
	slices.Sort(image.Unbegun)
	return image
}

func (s *State) contextImages() (images []contextImage) {
	imageOf := func(c *taskContext) contextImage {
		return contextImage{c.name, c.forgotten.image(), c.failing, instantOf(c.failedAt), c.place != nil, c.begun}
	}
	for _, c := range s.contexts {
		if c.place == nil && (c.forgotten.total() > 0 || c.failing || !c.failedAt.IsZero()) {
			images = append(images, imageOf(c))
		}
	}
	slices.SortFunc(images, func(a, b contextImage) int { return cmp.Compare(a.Name, b.Name) })
	for e := s.emptied.Front(); e != nil; e = e.Next() {
		images = append(images, imageOf(e.Value.(*taskContext)))
	}
	return images
}

// reachableTasks lists by serial the tasks that are kept, each array's rest before its members. It adds the
// forgotten ones that are still needed: an array's failure, and the members of a gang. It also names each gang by a serial.
func (s *State) reachableTasks() ([]*task, map[*gang]uint64) {
	entries := make([]*task, 0, len(s.arrivals))
	gangs := map[*gang]uint64{}
	for _, t := range s.arrivals {
		if t.forgotten {
			continue
		}
		entries = append(entries, t)
		if t.gang == nil || gangs[t.gang] != 0 {
			continue
		}
		gangs[t.gang] = t.serial
		for _, member := range t.gang.members {
			if a := member.array; a == nil && member.forgotten {
				entries = append(entries, member)
			} else if a != nil && member.index == 0 && a.rest.forgotten {
				entries = append(entries, a.rest)
			}
		}
	}
	if len(gangs) > 0 {
		slices.SortFunc(entries, bySerial)
	}
	list := make([]*task, 0, len(s.tasks)+len(s.arrays))
	for _, t := range entries {
		list = append(list, t)
		a := t.array
		if a == nil {
			continue
		}
		from := len(list)
		list = append(list, a.members...)
		if f := a.failure; f != nil && f != t && f.forgotten && t.gang == nil {
			at, _ := a.search(f.index)
			list = slices.Insert(list, from+at, f)
		}
	}
	return list, gangs
}

func (h *host) image() hostImage {
	image := hostImage{
		Spec: h.Spec(), Instance: h.instance, Term: h.term, Number: h.number, Interval: h.interval, Memory: h.Measured,
		HeldByTask: h.Hold().Task, HeldBy: h.Hold().Context, Lost: h.Lost, Paused: h.Paused, Short: h.Short, Left: h.left,
		Draining: h.Draining, Emptied: h.emptied, LostAt: instantOf(h.lostAt), Declined: instantOf(h.declined), Deadline: instantOf(h.deadline),
		SparedUntil: instantOf(h.sparedUntil), Aside: h.Aside, AsideUntil: instantOf(h.asideUntil), Announced: h.announced, Strikes: h.strikes,
		OwnersSince: h.ownersSince,
	}
	for _, at := range h.losses {
		image.Losses = append(image.Losses, instantOf(at))
	}
	return image
}

// partBytes ends a part early, so that large tasks do not make a huge frame.
const partBytes = 1 << 20

// partOf returns a part with as many of the tasks as fit.
func partOf(tasks []*task, gangs map[*gang]uint64) partImage {
	bytes := 0
	for i, t := range tasks {
		if bytes > partBytes {
			tasks = tasks[:i]
			break
		}
		if t.array == nil || t.isRest() {
			bytes += t.bytes()
		}
	}
	part := partImage{Tasks: make([]taskImage, len(tasks))}
	kinds, sources := map[*api.Task]int{}, map[*source]int{}
	for i, t := range tasks {
		part.Tasks[i] = t.image()
		if part.Tasks[i].Request == nil {
			continue
		}
		part.Tasks[i].Request.Gang = gangs[t.gang]
		at, known := sources[t.source]
		if !known {
			if _, known := kinds[t.spec]; !known {
				kinds[t.spec], part.Kinds = len(part.Kinds), append(part.Kinds, t.spec)
			}
			at, part.Sources = len(part.Sources), append(part.Sources, sourceImage{kinds[t.spec], t.context, t.owner, t.trace, instantOf(t.submitted)})
			sources[t.source] = at
		}
		part.Tasks[i].Request.Source = at
	}
	return part
}

func (t *task) image() taskImage {
	image := taskImage{
		State: t.state, Started: instantOf(t.started), Ended: instantOf(t.ended), RunTime: t.runTime, ExitCode: t.exitCode, Ran: t.ran, Forgotten: t.forgotten,
	}
	if t.queue.path != api.DefaultQueue {
		image.Queue = t.queue.path
	}
	if t.line != nil || t.isRest() {
		image.Pending = instantOf(t.pendingSince)
	}
	if t.reason != "" || t.spent > 0 || len(t.failedOn) > 0 || t.stopping != "" {
		image.Trouble = &troubleImage{t.reason, t.spent, t.failedOn, t.stopping, t.evicted, t.free, instantOf(t.retryAt), t.givenUp}
	}
	for i := range t.attempts {
		a := &t.attempts[i]
		image.Attempts = append(image.Attempts, attemptImage{a.host.ID(), a.key, a.event, instantOf(a.since), a.gpus, &a.why, a.end.image()})
	}
	if t.array != nil && !t.isRest() {
		image.Index = t.index
		return image
	}
	r := &requestImage{
		ID: t.request(), Anonymous: t.anonymous, Command: t.command, Env: t.env, Serial: t.serial, Print: t.digest,
	}
	if a := t.array; a != nil {
		r.Begun = a.begun
		if a.failure != nil {
			r.Failure = a.failure.reference()
		}
		r.Array = &arrayImage{
			Next: a.next, Early: slices.Sorted(maps.Keys(a.early)), Announced: a.announced, RestForgotten: a.restForgotten,
			Forgotten: a.forgotten.image(), Started: instantOf(a.started), Ended: instantOf(a.ended),
		}
	}
	image.Request = r
	return image
}
