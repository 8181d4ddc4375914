package core

// HostHas reports whether the pool has a host by that id, whose agent lists a feature.
func (s *State) HostHas(id, feature string) bool {
	host := s.replicated.Hosts.Get(id)
	return host != nil && host.Has(feature)
}
