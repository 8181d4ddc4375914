// Package crossing checks that a host keeps its owners apart. Ann runs work that holds secrets,
// and Bob's work tries each way to it that is in the table of probes. Every probe also runs where it
// must succeed, in Ann's own work or outside any task, so that none passes for want of a target.
//
// The probes are Go functions, which tasks run from a copy of the test binary. So a suite that calls
// Check must call Main from its TestMain, and its host needs little more than a shell.
package crossing
