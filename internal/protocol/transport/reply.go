package transport

import "strings"

// OwnsReply reports whether a reply subject can reach nobody but the sender, whose inbox has the given prefix.
// A reply is published with the worker's rights, so a sender must not aim it elsewhere. The subject must be
// in the sender's inbox, or be the server's way back into the account that asked, which no sender may name.
func OwnsReply(inboxPrefix, reply string) bool {
	return strings.HasPrefix(reply, inboxPrefix+".") || strings.HasPrefix(reply, "_R_.")
}
