// Package scheduler is the shell around the core: it feeds the core from NATS, stores what the
// core decides, and only then acts on it. The core (package core) does no I/O.
//
// # Becoming the writer
//
// Any number of workers may serve a pool, and one of them, the writer, decides. Run (worker.go)
// starts one session after another (runSession, session.go). A session loads a snapshot and
// replays the ledger (follow, follow.go) while it contends for the lease (keepLease, lease.go).
// With the lease, it commits a takeover, which fences the previous writer out, and calls write
// (loop.go). Whatever casts doubt on its state, such as a reconnection, ends the session.
//
// # The way of a submission
//
//  1. A client publishes a document, and JetStream stores it in the submissions stream.
//  2. readInbox and decodeSubmission (inbox.go) turn it into an input, outside the loop.
//  3. loop (loop.go) passes the input to step, which feeds it and whatever else has arrived to
//     core.State. The core accepts or rejects the tasks (State.Submit), places what it can and
//     returns Effects (State.Finish). Both are in core/step.go.
//  4. commit (commit.go) appends the decisions to the ledger. Nothing is sent before they are stored.
//  5. sendOrders (orders.go) tells the chosen hosts' agents to start the tasks. The relay (relay.go)
//     copies the commit's events to the events stream, and the activityPublisher (activity.go)
//     publishes the reasons for the decisions.
//  6. Between steps, package rpc answers queries, such as the client's for its submission's outcome.
//  7. Agents report starts and ends to the control stream (decodeControl, inbox.go), and send
//     heartbeats (watchHeartbeats, heartbeats.go). These are inputs too, and go through 3 to 5.
//
// # Beside the loop
//
// solve (solve.go) plans rebalances. The compactor takes snapshots (snapshots.go), trims the streams
// behind them (trim.go), and makes room when the store is full (full.go). Package filestore serves
// inputs and outputs (files.go). Package streams has all dealings with JetStream.
package scheduler
