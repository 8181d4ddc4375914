package core

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/internal/protocol"
)

// In a story, a tree has a short name in hexadecimal, and the input @abc stands for that tree.

func digestNamed(name string) protocol.Digest {
	if name == "" {
		return ""
	}
	return protocol.Digest(name + strings.Repeat("0", 64-len(name)))
}

func nameOf(d protocol.Digest) string { return strings.TrimRight(string(d), "0") }

// spellOutTrees also reads @abc/1, which has the content of @abc and other times.
func spellOutTrees(text string) string {
	return regexp.MustCompile(`@[0-9a-f/]+`).ReplaceAllStringFunc(text, func(word string) string {
		content, times, _ := strings.Cut(word[1:], "/")
		return "{manifest: " + string(digestNamed(content+times)) + ", digest: " + string(digestNamed(content)) + "}"
	})
}

func (s *story) doFiles(cmd string, names []string, args map[string]string) bool {
	switch cmd {
	case "trees":
		var trees []string
		for tree := range s.writer.TreesInUse() {
			trees = append(trees, tree.Owner+":"+nameOf(tree.Manifest))
		}
		slices.Sort(trees)
		s.printf("%s\n", slices.Compact(trees))
	case "only-ended-inputs":
		s.printOnlyEndedInputs()
	case "outputs":
		s.printOutputs(args)
	case "may-read":
		where, _ := s.writer.Attempt(names[0], 0)
		scope := protocol.FileScope{Key: where.Key, Source: args["source"]}
		_, ok := s.writer.MayReadTree(args["host"], scope, digestNamed(args["tree"]))
		s.printf("%t\n", ok)
	case "may-store":
		where, _ := s.writer.Attempt(names[0], 0)
		_, ok := s.writer.MayStoreOutputs(args["host"], where.Key)
		s.printf("%t\n", ok)
	default:
		return false
	}
	return true
}

// printOutputs asks for one entry at a time, as the shortest pages would.
func (s *story) printOutputs(args map[string]string) {
	attempt, _ := strconv.Atoi(args["attempt"])
	for after, more := uint64(0), true; more; {
		list, found := s.writer.Outputs(args["task"], args["context"], attempt, after)
		if !found {
			s.printf("not found\n")
			return
		}
		more = false
		for position, o := range list {
			s.printf("%s %s dir=%q tree=%q\n", o.Task, o.State, o.Dir, nameOf(o.Manifest))
			after, more = position, true
			break
		}
	}
}
