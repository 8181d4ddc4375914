package service

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
	"github.com/billet-sched/billet/pkg/api"
)

// Save adds the services to a snapshot.
func (x *Table) Save(to *snapshot.Snapshot) {
	for _, r := range x.moving {
		to.Pool.Moving = append(to.Pool.Moving, r.key)
	}
	for _, v := range x.All() {
		image, replicas := v.image()
		to.Parts = append(to.Parts, snapshot.Part{Service: image})
		for some := range slices.Chunk(replicas, snapshot.PartLength) {
			to.Parts = append(to.Parts, snapshot.Part{Replicas: some})
		}
	}
}

func (v *Service) image() (*snapshot.Service, []snapshot.Replica) {
	image := &snapshot.Service{
		Specs: v.SpecsInUse(), Owner: v.owner, Version: v.version,
		Partitions: len(v.partitions), Deleting: v.deleting, Created: v.created,
	}
	for _, version := range slices.Sorted(maps.Keys(v.digests)) {
		image.Images = append(image.Images, snapshot.VersionImage{Version: version, Digest: v.digests[version]})
	}
	replicas := make([]snapshot.Replica, 0, v.replicas)
	for _, p := range v.partitions {
		if p.waiting {
			image.Waiting = append(image.Waiting, p.number)
		}
		for _, r := range p.replicas {
			replicas = append(replicas, r.image(slices.Index(image.Specs, r.spec)))
		}
	}
	return image, replicas
}

func (r *Replica) image(spec int) snapshot.Replica {
	image := snapshot.Replica{
		Key: r.key, Partition: r.partition.number, Host: r.host.ID(), GPUs: r.gpus, Why: r.why, Added: snapshot.At(r.added),
		Need: r.host.Claim(r.partition.claim(nil).Task).Need.Resources(),
		Role: r.role, Epoch: r.epoch, Top: r.top, MayLead: r.mayLead,
		Spec: spec, Version: r.version, Updating: r.updating, Stopping: r.stopping,
		Report: r.report, Since: snapshot.At(r.since), Proven: r.proven, Throttled: r.throttled,
		Data: r.data, LedLast: r.ledLast, Interrupted: r.interrupted, Returned: r.returned,
	}
	if r.Relocated() {
		image.Instance = r.instance
	}
	if r.predecessor != nil {
		image.Predecessor = r.predecessor.key
	}
	return image
}

// Loader fills an empty store from a snapshot. It panics on a reference to something that the snapshot lacks.
type Loader struct {
	s *Store
	// service is the last that was read, and specs its definitions.
	service *Service
	specs   []*api.Service
	// predecessors has the keys of the replicas that some replace.
	predecessors map[*Replica]string
}

// Loader returns a loader for the store, whose hosts must be loaded before its replicas.
func (s *Store) Loader() *Loader { return &Loader{s: s, predecessors: map[*Replica]string{}} }

// Load adds the service or the replicas of a part.
func (l *Loader) Load(part *snapshot.Part) error {
	if image := part.Service; image != nil {
		spec := image.Specs[0]
		if image.Partitions > MaxReplicas || spec.PartitionCount() > image.Partitions {
			return fmt.Errorf("service %s has %d partitions", spec.Name, image.Partitions)
		}
		v := l.s.define(spec.Name, image.Owner, spec, image.Version)
		v.deleting = image.Deleting
		v.created = image.Created
		v.grow(image.Partitions)
		for _, number := range image.Waiting {
			v.partitions[number].waiting = true
		}
		v.digests = map[int]string{}
		for _, pinned := range image.Images {
			v.digests[pinned.Version] = pinned.Digest
		}
		l.service = v
		l.specs = image.Specs
	}
	for i := range part.Replicas {
		l.addReplica(&part.Replicas[i])
	}
	return nil
}

func (l *Loader) addReplica(image *snapshot.Replica) {
	h := l.s.hosts.Get(image.Host)
	r := &Replica{
		partition: l.service.partitions[image.Partition], host: h, key: image.Key, gpus: image.GPUs, why: image.Why, added: image.Added.Time(),
		role: image.Role, epoch: image.Epoch, spec: l.specs[image.Spec], version: image.Version, stopping: image.Stopping,
		report: image.Report, since: image.Since.Time(), proven: image.Proven, throttled: image.Throttled,
		data: image.Data, instance: cmp.Or(image.Instance, h.Instance()), interrupted: image.Interrupted, returned: image.Returned,
	}
	l.s.setTop(r, image.Top)
	l.s.setState(r, image.Report.State)
	r.setUpdating(image.Updating)
	r.mayLead = image.MayLead
	// A snapshot of the first release does not mark who led last.
	r.ledLast = image.LedLast || r.top && r.Serves()
	l.s.register(r)
	if image.Predecessor != "" {
		l.predecessors[r] = image.Predecessor
	}
	h.Take(fleet.ReplicaClaim(l.service.Name(), image.Partition, image.Need, r.gpus))
}

// Finish restores what refers from one replica to another, once all parts are loaded.
func (l *Loader) Finish(pool *snapshot.Pool) {
	for r, key := range l.predecessors {
		r.predecessor = l.lookUp(key)
		r.predecessor.successor = r
	}
	for _, key := range pool.Moving {
		l.s.moving = append(l.s.moving, l.lookUp(key))
	}
}

// lookUp panics if the snapshot lacks the replica.
func (l *Loader) lookUp(key string) *Replica {
	r := l.s.replicas[key]
	if r == nil {
		panic("it lacks a replica that it refers to")
	}
	return r
}
