package api

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/billet-sched/billet/internal/protocol/codec"
)

// maxAliasBytes is how much text aliases may add to what the file spells out.
const maxAliasBytes = 64 << 20

type yamlParser struct {
	*builder
	bytesLeft int
	// merged counts the work of merging, which adds no values when keys are overridden.
	merged int
}

// parseYAML adds nothing to b for an empty file.
func parseYAML(b *builder, data []byte) error {
	root, err := loadYAML(data)
	if err != nil || root == nil {
		return err
	}
	p := yamlParser{builder: b, bytesLeft: len(data) + maxAliasBytes}
	return p.value(root)
}

// loadYAML returns the one document in data, or nil. Empty ones, as a final "---" makes, do not count.
func loadYAML(data []byte) (*yaml.Node, error) {
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	if err != nil {
		return nil, yamlSyntaxFault(data, err)
	}
	var root *yaml.Node
	for {
		var document yaml.Node
		switch err := loader.Load(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, yamlSyntaxFault(data, err)
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case root != nil:
			return nil, unreadable(yamlPosition(&document),
				"a second YAML document starts here: join the two, or give each its own file")
		default:
			root = document.Content[0]
		}
	}
}

// yamlSyntaxFault rewords the library's messages that repeat the input, which
// may be part of a secret. Its other messages are fixed text.
func yamlSyntaxFault(data []byte, err error) error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return unreadable(position{}, "not valid YAML")
	}
	message := load.Message
	mark := load.Mark
	switch {
	case load.Stage == yaml.ReaderStage:
		message = "save the file as UTF-8 text, without control characters"
	case strings.HasPrefix(message, "unknown anchor"):
		message = `no anchor is defined for this alias: quote text that starts with "*"`
	case strings.HasSuffix(message, "in a YAML tag"):
		message = `malformed tag: quote text that starts with "!"`
	case strings.HasSuffix(message, "cannot start any token"):
		message += ": indent with spaces, not tabs, and quote text that starts with @, % or `"
	case load.ContextMsg != "" && load.ContextMark.Line > 0 && load.ContextMark.Line != mark.Line:
		// An unclosed quote or bracket is noticed far from where it was opened.
		message += " " + load.ContextMsg + " that starts on line " + strconv.Itoa(load.ContextMark.Line)
	}
	at := position{int32(mark.Line), int32(mark.Column)}
	return unreadable(at, "not valid YAML: "+message+lookalikeBefore(data, at.line))
}

func yamlPosition(n *yaml.Node) position { return position{int32(n.Line), int32(n.Column)} }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

var plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq"}

func (p *yamlParser) value(n *yaml.Node) error {
	at := yamlPosition(n)
	n = unalias(n)
	p.bytesLeft -= len(n.Value)
	if p.bytesLeft < 0 {
		return unreadable(at, "aliases repeat more than 64 MiB of text: split the work into several submissions")
	}
	switch {
	case n.Tag == "!" || n.Style&yaml.TaggedStyle != 0 && !slices.Contains(plainTags, n.Tag):
		return p.add(node{kind: kindOther, text: `a YAML tag (quote text that starts with "!")`, position: at})
	case n.Kind == yaml.ScalarNode && n.Tag == "!!null":
		return p.add(node{kind: kindNull, text: n.Value, position: at})
	case n.Kind == yaml.ScalarNode:
		if what := misleading(n.Value); what != "" && n.Style&^yaml.TaggedStyle == 0 {
			return unreadable(at, "this text has "+what+`, or put the text in "straight quotes" to keep it`)
		}
		return p.add(node{kind: kindScalar, text: n.Value, position: at})
	case n.Kind == yaml.SequenceNode:
		return p.collection(kindList, at, n.Content)
	}
	if !slices.ContainsFunc(n.Content, isMergeKey) {
		return p.collection(kindMap, at, n.Content)
	}
	content, err := p.merge(nil, n, map[string]bool{}, 0)
	if err != nil {
		return err
	}
	return p.collection(kindMap, at, content)
}

func (p *yamlParser) collection(k kind, at position, content []*yaml.Node) error {
	if err := p.add(node{kind: k, position: at}); err != nil {
		return err
	}
	for _, child := range content {
		if err := p.value(child); err != nil {
			return err
		}
	}
	p.close()
	return nil
}

func isMergeKey(n *yaml.Node) bool { return n.Tag == "!!merge" }

// merge appends the keys and values of m that are not taken, and then those of
// the maps that m merges: the first map to give a key wins. A key that one map
// gives twice stays twice, for the decoder to refuse.
func (p *yamlParser) merge(content []*yaml.Node, m *yaml.Node, taken map[string]bool, depth int) ([]*yaml.Node, error) {
	if depth == codec.MaxDepth {
		return nil, tooDeep(yamlPosition(m))
	}
	var sources []*yaml.Node
	own := len(content)
	for pair := range slices.Chunk(m.Content, 2) {
		switch key, value := unalias(pair[0]), unalias(pair[1]); {
		case !isMergeKey(key):
			if !taken[key.Value] {
				content = append(content, pair...)
			}
		case sources != nil:
			return nil, unreadable(yamlPosition(key), `"<<" is given twice: merge several maps with <<: [*a, *b]`)
		case value.Kind == yaml.SequenceNode:
			sources = value.Content
		default:
			sources = pair[1:]
		}
	}
	p.merged += len(m.Content) + len(sources)
	if p.merged > maxValues {
		return nil, tooManyValues(yamlPosition(m), maxValues)
	}
	for pair := range slices.Chunk(content[own:], 2) {
		taken[unalias(pair[0]).Value] = true
	}
	for _, source := range sources {
		if unalias(source).Kind != yaml.MappingNode {
			return nil, unreadable(yamlPosition(source), `"<<" merges maps: give it an alias of one, as in <<: *defaults`)
		}
		var err error
		content, err = p.merge(content, unalias(source), taken, depth+1)
		if err != nil {
			return nil, err
		}
	}
	return content, nil
}
