// Package imagespec reads what documents say about containers, in Docker's notations: an image's reference, and a mount.
package imagespec

import (
	"errors"
	"regexp"
	"strings"
	"sync"
)

// LoginVariable is the variable in the env of work with an image that holds its owner's login for the
// registry, in the format of Docker's config.json. The container does not get it.
const LoginVariable = "DOCKER_AUTH_CONFIG"

// WaitingForRegistry begins a host's description of work whose registry is away. The cause follows.
const WaitingForRegistry = "waiting for its image's registry: "

// maxName and maxTag are the limits of the OCI distribution specification.
const (
	maxName = 255
	maxTag  = 128
)

type grammar struct{ registry, repository, tag, digest *regexp.Regexp }

// Most programs never see an image, so they do not pay for these as they start.
var patterns = sync.OnceValue(func() grammar {
	const part = `[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*`
	return grammar{
		registry:   regexp.MustCompile(`^([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(:[0-9]+)?$`),
		repository: regexp.MustCompile(`^` + part + `(/` + part + `)*$`),
		tag:        regexp.MustCompile(`^\w[\w.-]*$`),
		digest:     regexp.MustCompile(`^sha256:[0-9a-f]+$`),
	}
})

// Reference is [REGISTRY/]REPOSITORY[:TAG][@DIGEST]. A part that is left out is empty.
type Reference struct{ Registry, Repository, Tag, Digest string }

// ParseReference reads a reference. Its error does not quote the text, which may hold a password by mistake.
func ParseReference(text string) (Reference, error) {
	if strings.Contains(text, "://") {
		return Reference{}, errors.New("an image's name has no scheme: write it as in registry.example/tools/go:1.26")
	}
	var r Reference
	name, digest, hasDigest := strings.Cut(text, "@")
	r.Digest = digest
	hasTag := false
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		name, r.Tag = name[:colon], name[colon+1:]
		hasTag = true
	}
	r.Repository = name
	first, rest, hasPath := strings.Cut(name, "/")
	hasRegistry := hasPath && (strings.ContainsAny(first, ".:") || first == "localhost")
	if hasRegistry {
		r.Registry = first
		r.Repository = rest
	}
	switch p := patterns(); {
	case hasDigest && !IsDigest(digest):
		return Reference{}, errors.New(`after "@" comes a digest: write sha256: and 64 lower-case hexadecimal digits`)
	case len(name) > maxName:
		return Reference{}, errors.New("an image's name takes at most 255 bytes")
	case hasRegistry && !p.registry.MatchString(first):
		return Reference{}, errors.New("its registry is not HOST or HOST:PORT")
	case !p.repository.MatchString(r.Repository):
		return Reference{}, errors.New(`an image's name has lower-case letters and digits, joined by ".", "_", "-" or "/", as in tools/go:1.26`)
	case hasTag && (len(r.Tag) > maxTag || !p.tag.MatchString(r.Tag)):
		return Reference{}, errors.New(`after ":" comes a tag: use up to 128 letters, digits, ".", "_" and "-"`)
	}
	return r, nil
}

// IsDigest reports whether text is the digest of an image.
func IsDigest(text string) bool {
	return len(text) == len("sha256:")+64 && patterns().digest.MatchString(text)
}

// DigestIn returns the digest that a valid reference names, or "".
func DigestIn(reference string) string {
	_, digest, _ := strings.Cut(reference, "@")
	return digest
}
