package core

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
)

// Check decodes a whole snapshot and follows its references, as Restore would, but
// keeps only names. It returns the state's cursor and next event.
func Check(from io.Reader) (protocol.Cursor, uint64, error) {
	r := restorer{from: from}
	pool, err := r.readPoolImage()
	if err != nil {
		return protocol.Cursor{}, 0, fmt.Errorf("read the snapshot: %w", err)
	}
	c := checker{hosts: map[string]bool{}, replicas: map[string]bool{}, contexts: map[string]bool{}, rests: map[uint64]bool{}}
	for range pool.Parts {
		var part partImage
		if err := r.read(&part); err != nil {
			return protocol.Cursor{}, 0, fmt.Errorf("read the snapshot: %w", err)
		}
		if c.part(&part); c.fault != nil {
			break
		}
	}
	c.links(pool)
	return pool.Cursor, pool.NextEvent, c.fault
}

// checker has what a snapshot has defined so far, and its first fault.
type checker struct {
	hosts, replicas, contexts map[string]bool
	serials                   []uint64
	rests                     map[uint64]bool
	// request is the last, and size its count.
	request      *requestImage
	size         int
	service      *serviceImage
	predecessors []string
	fault        error
}

func (c *checker) need(there bool, what string) bool {
	if !there && c.fault == nil {
		c.fault = errors.New("the snapshot contradicts itself: it lacks " + what)
	}
	return there
}

func within(i, length int) bool { return i >= 0 && i < length }

func (c *checker) part(part *partImage) {
	for i := range part.Hosts {
		if spec := part.Hosts[i].Spec; c.need(spec != nil, "a host's description") {
			c.hosts[spec.ID] = true
		}
	}
	for _, source := range part.Sources {
		if !c.need(within(source.Kind, len(part.Kinds)) && part.Kinds[source.Kind] != nil, "what a task asks for") {
			return
		}
		c.contexts[source.Context] = true
	}
	for i := range part.Tasks {
		c.task(part, &part.Tasks[i])
	}
	if v := part.Service; v != nil && c.need(len(v.Specs) > 0 && !slices.Contains(v.Specs, nil), "a service's definition") {
		c.service = v
	}
	for i := range part.Replicas {
		r, v := &part.Replicas[i], c.service
		c.need(v != nil && within(r.Partition, v.Partitions) && within(r.Spec, len(v.Specs)), "a replica's service")
		c.need(c.hosts[r.Host], "a replica's host")
		if c.replicas[r.Key] = true; r.Predecessor != "" {
			c.predecessors = append(c.predecessors, r.Predecessor)
		}
	}
}

func (c *checker) task(part *partImage, t *taskImage) {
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
	case c.need(within(r.Source, len(part.Sources)), "a task's submission"):
		c.need(len(c.serials) == 0 || r.Serial > c.serials[len(c.serials)-1], "an order among its tasks")
		c.request, c.size = r, part.Kinds[part.Sources[r.Source].Kind].Count
		if r.Array != nil {
			c.rests[r.Serial|restBit] = true
		} else {
			c.serials = append(c.serials, r.Serial)
		}
	}
	c.need(len(t.Attempts) > 0 || !(&task{state: t.State}).active(), "an active task's attempt")
	for _, a := range t.Attempts {
		c.need(a.Why != nil && (t.Forgotten || c.hosts[a.Host]), "an attempt's host")
	}
}

func (c *checker) tasks(serials ...uint64) {
	for _, serial := range serials {
		_, found := slices.BinarySearch(c.serials, serial)
		c.need(found || c.rests[serial], "a task that it refers to")
	}
}

func (c *checker) links(pool *poolImage) {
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
	for _, name := range pool.Unbegun {
		c.need(c.contexts[name], "a context that it refers to")
	}
	for _, key := range slices.Concat(c.predecessors, pool.Copies) {
		c.need(c.replicas[key], "a replica that it refers to")
	}
}
