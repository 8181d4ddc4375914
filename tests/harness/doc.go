// Package harness runs Billet's programs as real processes around real NATS servers.
//
// A suite calls Main from its TestMain. A test then starts a pool of its own:
//
//	c := harness.Start(t, harness.Config{})
//	c.StartTask(c.HeldTask("first"))
//	c.Writer().Kill()
//	c.Finish("first")
//	c.CheckRanOnce("first")
//
// Start gives one server, StartReplicated three, and StartSecured adds TLS and credentials.
// Methods fail the test on any error, so call them only from the test's goroutine. When the
// test ends, so does every process. A crash or a data race in any of them fails the test.
//
// A test has two sources of truth. Statuses and Events are what the pool says happened.
// Marks are lines that the tasks' own processes write, and show what really did.
package harness
