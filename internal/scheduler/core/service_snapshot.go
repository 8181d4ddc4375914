package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

type serviceImage struct {
	// Specs has the definition, and then the earlier ones that replicas still run.
	Specs      []*api.Service `json:"specs"`
	Owner      string         `json:"owner"`
	Version    int            `json:"version"`
	Partitions int            `json:"partitions"`
	Deleting   bool           `json:"deleting,omitempty"`
	Created    uint64         `json:"created,omitempty"`
	// Waiting lists the partitions that wait for a copy.
	Waiting []int `json:"waiting,omitempty"`
}

type replicaImage struct {
	Key         string                 `json:"key"`
	Partition   int                    `json:"p"`
	Host        string                 `json:"h"`
	Need        api.Resources          `json:"need,omitempty"`
	GPUs        []int                  `json:"gpus,omitempty"`
	Why         string                 `json:"why,omitempty"`
	Role        string                 `json:"role"`
	Epoch       uint64                 `json:"epoch"`
	Spec        int                    `json:"spec,omitempty"`
	Version     int                    `json:"version"`
	Report      protocol.ReplicaReport `json:"report"`
	Since       instant                `json:"since"`
	Added       instant                `json:"added"`
	Predecessor string                 `json:"from,omitempty"`
	Top         bool                   `json:"top,omitempty"`
	MayLead     bool                   `json:"may_lead,omitempty"`
	Updating    bool                   `json:"updating,omitempty"`
	Stopping    bool                   `json:"stopping,omitempty"`
	Proven      bool                   `json:"proven,omitempty"`
	Copies      bool                   `json:"copies,omitempty"`
	Data        dataState              `json:"data,omitempty"`
	LedLast     bool                   `json:"led_last,omitempty"`
	Interrupted bool                   `json:"interrupted,omitempty"`
	Returned    uint64                 `json:"returned,omitempty"`
	// Instance is empty for the host's present one.
	Instance string `json:"instance,omitempty"`
}

func (v *service) image() (*serviceImage, []replicaImage) {
	image := &serviceImage{Specs: []*api.Service{v.spec}, Owner: v.owner, Version: v.version, Partitions: len(v.partitions), Deleting: v.deleting}
	image.Created = v.created
	replicas := make([]replicaImage, 0, v.replicas)
	for _, p := range v.partitions {
		if p.waiting {
			image.Waiting = append(image.Waiting, p.number)
		}
		for _, r := range p.replicas {
			if !slices.Contains(image.Specs, r.spec) {
				image.Specs = append(image.Specs, r.spec)
			}
			ri := replicaImage{
				Key: r.key, Partition: p.number, Host: r.host.ID(), GPUs: r.gpus, Why: r.why, Role: r.role, Epoch: r.epoch,
				Spec: slices.Index(image.Specs, r.spec), Version: r.version, Report: r.report, Since: instantOf(r.since), Added: instantOf(r.added),
				Top: r.top, MayLead: r.mayLead, Updating: r.updating, Stopping: r.stopping, Proven: r.proven, Copies: r.copies,
				Need: r.host.Claim(p.claim(nil).Task).Need.Resources(), Data: r.data, LedLast: r.ledLast, Interrupted: r.interrupted,
				Returned: r.returned,
			}
			if r.relocated() {
				ri.Instance = r.instance
			}
			if r.predecessor != nil {
				ri.Predecessor = r.predecessor.key
			}
			replicas = append(replicas, ri)
		}
	}
	return image, replicas
}

// addService begins a service, whose replicas follow.
func (r *restorer) addService(v *serviceImage) error {
	if v.Partitions > maxPoolReplicas || v.Specs[0].PartitionCount() > v.Partitions {
		return fmt.Errorf("service %s has %d partitions", v.Specs[0].Name, v.Partitions)
	}
	r.applyService(&Change{Service: v.Specs[0].Name, Client: v.Owner, Definition: v.Specs[0], Version: v.Version})
	r.service, r.specs = r.services[v.Specs[0].Name], v.Specs
	r.service.deleting, r.service.created = v.Deleting, v.Created
	r.service.grow(v.Partitions)
	for _, number := range v.Waiting {
		r.service.partitions[number].waiting = true
	}
	return nil
}

func (r *restorer) addReplica(image *replicaImage) {
	v, h := r.service, r.hosts[image.Host]
	p := v.partitions[image.Partition]
	added := &replica{
		partition: p, host: h, key: image.Key, gpus: image.GPUs, why: image.Why, role: image.Role, epoch: image.Epoch,
		spec: r.specs[image.Spec], version: image.Version, stopping: image.Stopping, proven: image.Proven,
		added: image.Added.time(), copies: image.Copies,
	}
	added.setTop(image.Top)
	added.setUpdating(image.Updating)
	r.setState(added, image.Report.State)
	added.mayLead, added.report, added.since = image.MayLead, image.Report, image.Since.time()
	added.syncState = syncState{
		data: image.Data, instance: cmp.Or(image.Instance, h.instance), interrupted: image.Interrupted, returned: image.Returned,
		// A snapshot of the first release does not mark who led last.
		ledLast: image.LedLast || added.top && added.serves(),
	}
	p.replicas, h.replicas[added.key], r.replicas[added.key] = append(p.replicas, added), added, added
	v.replicas, v.outdated = v.replicas+1, v.outdated+oneIf(added.version != v.version)
	if image.Predecessor != "" {
		r.moves[added] = image.Predecessor
	}
	h.Take(fleet.ReplicaClaim(v.spec.Name, p.number, image.Need, added.gpus))
}
