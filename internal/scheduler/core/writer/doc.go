// Package writer holds the rules that only a pool's writer runs, a package for each subject.
//
// A rule reads the replicated state and decides changes through a step.Step. Whatever else a
// package keeps is the writer's own: it is never stored, a follower does not have it, and it
// starts afresh with each takeover.
package writer
