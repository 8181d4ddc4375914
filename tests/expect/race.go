//go:build race

package expect

// slowdown allows for the race detector, under which programs run several times slower.
const slowdown = 3
