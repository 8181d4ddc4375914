package core

import (
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// In a story, an image's digest has a short name, as a tree has.

func imageNamed(name string) string { return "sha256:" + string(digestNamed(name)) }

func imageName(digest string) string {
	return "@" + nameOf(protocol.Digest(strings.TrimPrefix(digest, "sha256:")))
}

func (s *story) doImages(cmd string, names []string, args map[string]string) bool {
	switch cmd {
	case "resolve":
		s.control(s.reportOf(names[0], 0, protocol.Report{ImageDigest: imageNamed(args["to"])}))
	case "resolve-on":
		for key, r := range s.agent(names[0]).replicas {
			s.control(Control{Sender: names[0], Replicas: []protocol.ReplicaReport{{
				Key: key, State: api.ReplicaStarting, Version: r.Version, ImageVersion: r.Version, ImageDigest: imageNamed(args["to"]),
			}}})
		}
	case "images":
		for _, id := range names {
			status, _ := s.writer.Task(id)
			s.printf("%s %s%s\n", id, status.Image, imageName(status.ImageDigest))
		}
	case "replica-images":
		for _, id := range slices.Sorted(maps.Keys(s.agents)) {
			for _, r := range s.agents[id].replicas {
				s.printf("%s version %d %s%s\n", id, r.Version, r.Image, imageName(r.ImageDigest))
			}
		}
	default:
		return false
	}
	return true
}
