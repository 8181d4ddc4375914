//go:build !race

package expect

const slowdown = 1
