package step

// GetOrCreate returns a rule's notes on a host, a gang or the like. They are zero at first.
func GetOrCreate[K comparable, V any](notes map[K]*V, key K) *V {
	found := notes[key]
	if found == nil {
		found = new(V)
		notes[key] = found
	}
	return found
}
