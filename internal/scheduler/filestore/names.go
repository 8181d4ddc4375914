package filestore

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/naming"
)

// An object is a chunk, or an empty marker that says who has committed a tree. Its name says all that
// the index needs, so the index is rebuilt from the stream's subjects alone:
//
//	name: KEY.SIZE.TIME.NONCE
//	KEY:  PART.c.OWNER.DIGEST          a chunk
//	      PART.i.OWNER.DIGEST          a tree of inputs, which the owner's client has committed
//	      PART.o.OWNER.DIGEST.ATTEMPT  a tree of outputs, which an attempt's host has committed
//
// PART is the digest's first two digits, TIME is in Unix seconds, and ATTEMPT is the host, a space and the
// attempt's key, in base64. The nonce makes each name unique, so a late removal cannot hit a later copy.

// The kinds of object.
const (
	kindChunk   = "c"
	kindInputs  = "i"
	kindOutputs = "o"
)

// key identifies an object's content and owner. The index has one object for each.
type key string

// name identifies one stored copy of an object.
type name string

// attempt is one attempt of a task on a host. Its zero value stands for the owner's client.
type attempt struct{ host, key string }

func (a attempt) isClient() bool { return a == attempt{} }

func newKey(kind, owner string, digest protocol.Digest) key {
	return key(string(digest[:min(2, len(digest))]) + "." + kind + "." + naming.Token(owner) + "." + string(digest))
}

func chunkKey(owner string, chunk protocol.Digest) key { return newKey(kindChunk, owner, chunk) }

func markerKey(tree protocol.Tree, by attempt) key {
	if by.isClient() {
		return newKey(kindInputs, tree.Owner, tree.Manifest)
	}
	return newKey(kindOutputs, tree.Owner, tree.Manifest) + "." + key(base64.RawURLEncoding.EncodeToString([]byte(by.host+" "+by.key)))
}

// markersOfAnyOwner returns the pattern for the names of a tree's markers, whoever owns it.
func markersOfAnyOwner(manifest protocol.Digest, by attempt) string {
	tokens := strings.Split(string(markerKey(protocol.Tree{Manifest: manifest}, by)), ".")
	tokens[2] = "*"
	return strings.Join(tokens, ".") + ".>"
}

func (k key) isMarker() bool { return string(k[3:4]) != kindChunk }

func (k key) owner() string {
	owner, _, _ := strings.Cut(string(k[5:]), ".")
	return naming.Untoken(owner)
}

// marker returns the tree that a marker's key names, and who committed it.
func (k key) marker() (tree protocol.Tree, by attempt) {
	tokens := strings.Split(string(k), ".")
	if len(tokens) > 4 {
		text, _ := base64.RawURLEncoding.DecodeString(tokens[4]) // Without one, no attempt is active.
		by.host, by.key, _ = strings.Cut(string(text), " ")
	}
	return protocol.Tree{Owner: k.owner(), Manifest: protocol.Digest(tokens[3])}, by
}

func newName(k key, size int, at time.Time) name {
	return name(fmt.Sprintf("%s.%d.%d.%s", k, size, at.Unix(), rand.Text()[:10]))
}

// parse reports false for a name that this release would not have made.
func (n name) parse() (k key, size int, at time.Time, ok bool) {
	tokens := strings.Split(string(n), ".")
	keyTokens := len(tokens) - 3
	known := keyTokens == 4 && (tokens[1] == kindChunk || tokens[1] == kindInputs) || keyTokens == 5 && tokens[1] == kindOutputs
	if !known || len(tokens[0]) != 2 || !protocol.Digest(tokens[3]).Valid() {
		return "", 0, at, false
	}
	size, sizeErr := strconv.Atoi(tokens[keyTokens])
	seconds, timeErr := strconv.ParseInt(tokens[keyTokens+1], 10, 64)
	// The key shares the name's memory.
	k = key(n[:len(strings.Join(tokens[:keyTokens], "."))])
	return k, size, time.Unix(seconds, 0), sizeErr == nil && timeErr == nil
}
