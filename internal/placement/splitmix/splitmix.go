// Package splitmix gives numbers that look random and are the same in every run.
package splitmix

// Nth returns the nth output of SplitMix64 from a seed of zero.
func Nth(n uint64) uint64 {
	n *= 0x9e3779b97f4a7c15
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return n ^ n>>31
}
