package snapshot

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Check decodes a whole snapshot and follows its references, as restoring it would, but keeps
// only names. It returns the state's cursor and next event.
//
// The writer checks each snapshot that it stores, beside the state that it already holds.
// For the 100,000 tasks of BenchmarkSnapshot, Check holds 3 MB where restoring holds 61 MB,
// and takes half the time. That is what this second reader is for.
func Check(from io.Reader) (cursor protocol.Cursor, nextEvent uint64, err error) {
	c := checker{
		hosts: map[string]bool{}, replicas: map[string]bool{}, contexts: map[string]bool{}, arrays: map[string]bool{},
		remainders: map[uint64]bool{},
	}
	r, err := NewReader(from)
	if err == nil {
		err = r.EachPart(c.part)
	}
	if c.fault != nil {
		return cursor, 0, c.fault
	}
	if err != nil {
		return cursor, 0, fmt.Errorf("read the snapshot: %w", err)
	}
	c.links(&r.Pool)
	return r.Pool.Cursor, r.Pool.NextEvent, c.fault
}

// checker has what a snapshot has defined so far, and its first fault.
type checker struct {
	hosts, replicas, contexts, arrays map[string]bool
	serials                           []uint64
	remainders                        map[uint64]bool
	// request is the last that was read, and size its count.
	request      *Request
	size         int
	service      *Service
	predecessors []string
	fault        error
}

// need notes a fault unless something is there, and reports whether it is.
func (c *checker) need(there bool, what string) bool {
	if !there && c.fault == nil {
		c.fault = errors.New("the snapshot contradicts itself: it lacks " + what)
	}
	return there
}

func within(i, length int) bool { return i >= 0 && i < length }

func (c *checker) part(part *Part) error {
	for i := range part.Hosts {
		if spec := part.Hosts[i].Spec; c.need(spec != nil, "a host's description") {
			c.hosts[spec.ID] = true
		}
	}
	for _, origin := range part.Origins {
		if !c.need(within(origin.Spec, len(part.Specs)) && part.Specs[origin.Spec] != nil, "what a task asks for") {
			return c.fault
		}
		c.contexts[origin.Context] = true
	}
	for i := range part.Tasks {
		c.task(part, &part.Tasks[i])
	}
	if v := part.Service; v != nil && c.need(len(v.Specs) > 0 && !slices.Contains(v.Specs, nil), "a service's definition") {
		c.service = v
	}
	for i := range part.Replicas {
		c.replica(&part.Replicas[i])
	}
	return c.fault
}

func (c *checker) replica(r *Replica) {
	v := c.service
	c.need(v != nil && within(r.Partition, v.Partitions) && within(r.Spec, len(v.Specs)), "a replica's service")
	c.need(c.hosts[r.Host], "a replica's host")
	c.replicas[r.Key] = true
	if r.Predecessor != "" {
		c.predecessors = append(c.predecessors, r.Predecessor)
	}
}

func (c *checker) task(part *Part, t *Task) {
	switch r := t.Request; {
	case r == nil:
		if !c.need(c.size > 0, "a task's array") {
			return
		}
		serial := c.request.Serial + uint64(t.Index)
		if c.request.Array == nil {
			serial = c.serials[len(c.serials)-1] + 1
		}
		c.need(serial-c.request.Serial < uint64(c.size), "room in an array for its tasks")
		c.serials = append(c.serials, serial)
	case c.need(within(r.Origin, len(part.Origins)), "a task's submission"):
		c.need(len(c.serials) == 0 || r.Serial > c.serials[len(c.serials)-1], "an order among its tasks")
		c.request = r
		c.size = part.Specs[part.Origins[r.Origin].Spec].Count
		if r.Array != nil {
			c.remainders[r.Serial|RemainderBit] = true
			c.arrays[r.ID] = c.arrays[r.ID] || !t.Forgotten
		} else {
			c.serials = append(c.serials, r.Serial)
		}
	}
	active := t.State == api.Assigned || t.State == api.Running
	c.need(len(t.Attempts) > 0 || !active, "an active task's attempt")
	for _, a := range t.Attempts {
		c.need(a.Why != nil && (t.Forgotten || c.hosts[a.Host]), "an attempt's host")
	}
}

func (c *checker) tasks(references ...uint64) {
	for _, reference := range references {
		_, found := slices.BinarySearch(c.serials, reference)
		c.need(found || c.remainders[reference], "a task that it refers to")
	}
}

func (c *checker) links(pool *Pool) {
	c.tasks(pool.Ended...)
	c.tasks(pool.Warned...)
	for _, d := range pool.Dependents {
		c.tasks(d.Tasks...)
	}
	for _, r := range pool.Reservations {
		c.need(c.hosts[r.Host], "a reserved host")
		c.tasks(r.Task)
		for _, victim := range r.Victims {
			c.tasks(victim.Task)
		}
	}
	for _, id := range pool.Unannounced {
		c.need(c.arrays[id], "an array that it refers to")
	}
	for _, name := range pool.Unbegun {
		c.need(c.contexts[name], "a context that it refers to")
	}
	for _, key := range slices.Concat(c.predecessors, pool.Moving) {
		c.need(c.replicas[key], "a replica that it refers to")
	}
}
