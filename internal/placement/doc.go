// Package placement decides where a task or a gang goes, and says why. The scheduler and package
// selection both call it. It is pure, and equal input gives equal choices.
//
// An Index holds a pool's hosts. Index.Demand reads a task, Select has the task's planner choose among
// the hosts that pass the filters (Fits), and Take records the result. If no host fits, Diagnose says
// why, and a Backlog finds the task again when a host gains room. SelectGang is Select for a gang.
//
// The least-tasks planner is here. The packages beneath hold the rest:
//
//   - pack: the planner that strands the least capacity
//   - topology: zones, pods and clusters, their thresholds, and the planners that go by them
//   - constraint: what a task asks of a host's description
//   - fleet: hosts and what they hold
//   - rangetree: the search tree under all the indexes
//   - splitmix: repeatable pseudo-random numbers
package placement
