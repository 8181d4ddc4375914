package service

import (
	"cmp"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/text/imagespec"
)

// ImageDigest is the image of the latest version. It is empty without one, and until its tag has been resolved.
func (v *Service) ImageDigest() string {
	return cmp.Or(imagespec.DigestIn(v.spec.Image), v.digests[v.version])
}

// ImageDigest is as for a Service, for the replica's own version.
func (r *Replica) ImageDigest() string {
	return cmp.Or(imagespec.DigestIn(r.spec.Image), r.Service().digests[r.version])
}

// OfVersion returns the replicas that have been ordered to run a version.
func (v *Service) OfVersion(version int) (replicas []*Replica) {
	for _, p := range v.partitions {
		for _, r := range p.replicas {
			if r.version == version {
				replicas = append(replicas, r)
			}
		}
	}
	return replicas
}

// pinImage also drops the digests of versions that no replica will run again.
func (s *Store) pinImage(v *Service, version int, digest string) {
	if v.digests == nil {
		v.digests = map[int]string{}
	}
	for _, earlier := range slices.Sorted(maps.Keys(v.digests)) {
		if earlier != v.version && len(v.OfVersion(earlier)) == 0 {
			delete(v.digests, earlier)
		}
	}
	v.digests[version] = digest
	for _, r := range v.OfVersion(version) {
		s.hosts.NumberOrder(r.host)
	}
}
