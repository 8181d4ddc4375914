// Package naming owns how names are spelled in NATS: in subjects, streams, buckets and the
// tags of credentials. It is pure.
package naming

import "strings"

// Heartbeats is the bucket in which each host has a key: HostKey and the host's token.
const Heartbeats, HostKey = "heartbeats", "host."

// LeafHeartbeat takes the place of a request's id in a host's chunk subject, and makes that a
// second way into the heartbeat bucket. A leaf node carries no subject that begins with $KV, and
// every host's credentials allow this one.
const LeafHeartbeat = "heartbeat"

// Subject returns one of a pool's subjects.
func Subject[Pool ~string](pool Pool, rest string) string {
	return "billet." + string(pool) + "." + rest
}

// Stream returns the name of one of a pool's streams or buckets.
func Stream[Pool ~string](pool Pool, of string) string { return "billet_" + string(pool) + "_" + of }

// Key returns the subject that writes a key of one of a pool's buckets.
func Key[Pool ~string](pool Pool, bucket, key string) string {
	return "$KV." + Stream(pool, bucket) + "." + key
}

// Sender splits a submit, control, report or query subject into its kind and
// the client or host that it names. This is the only source of identity, since
// NATS permissions can enforce it.
func Sender(subject string) (kind, name string) {
	tokens := strings.SplitN(subject, ".", 5)
	if len(tokens) < 4 {
		return "", ""
	}
	return tokens[2], Untoken(tokens[3])
}

// Token makes a name one subject token. No name contains '=', and KV keys allow it.
func Token(name string) string { return strings.ReplaceAll(name, ".", "=") }

// Untoken undoes Token.
func Untoken(token string) string { return strings.ReplaceAll(token, "=", ".") }
