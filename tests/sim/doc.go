// Package sim holds a deterministic simulation of a pool, as tests. It drives the real
// core, commit protocol and agent's reconciler over a store, a network and clocks that misbehave.
package sim
