package daemon

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"

	"github.com/billet-sched/billet/internal/text/textfile"
)

// file is a config file. It is read as nodes, so that no value is ever taken for a number or a boolean.
type file struct {
	*sources
	path string
}

// readFile returns an error only for a file of which nothing can be used.
func (s *sources) readFile() error {
	f := file{s, s.flags.Lookup(configFlag).Value.String()}
	if f.path == "" {
		return nil
	}
	data, err := os.ReadFile(f.path)
	if err != nil {
		return s.locate(fmt.Errorf("--%s: %w", configFlag, err))
	}
	root, err := f.parse(data)
	if err != nil || root == nil {
		return err
	}
	if root.Kind != yaml.MappingNode {
		return fmt.Errorf(`%s: write a line for each setting, such as "data-dir: /srv/billet", with a space after the colon`, f.at(root))
	}
	names := slices.DeleteFunc(s.names(), func(name string) bool { return name == configFlag })
	for _, pair := range f.pairs(root) {
		if key := pair[0]; slices.Contains(names, key.Value) {
			f.setting(s.flags.Lookup(key.Value), unalias(pair[1]))
		} else {
			f.unknown(key, names)
		}
	}
	return nil
}

func (f file) at(n *yaml.Node) string { return fmt.Sprintf("%s:%d:%d", f.path, n.Line, n.Column) }

// parse returns the one document in data, or nil.
func (f file) parse(data []byte) (root *yaml.Node, err error) {
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	for err == nil {
		var document yaml.Node
		err = loader.Load(&document)
		if err != nil || len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
			continue
		}
		if root != nil {
			return nil, fmt.Errorf("%s: a second YAML document starts here: join the two", f.at(&document))
		}
		root = document.Content[0]
	}
	if errors.Is(err, io.EOF) {
		return root, nil
	}
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok || load.Stage == yaml.ReaderStage {
		return nil, fmt.Errorf("%s: save the file as UTF-8 text, without control characters", f.path)
	}
	if line := textfile.FindFence(data, load.Mark.Line); line > 0 {
		return nil, fmt.Errorf("%s:%d:1: %s", f.path, line, textfile.FenceFault)
	}
	message := load.Message
	switch {
	case strings.HasPrefix(message, "unknown anchor"), strings.HasSuffix(message, "in a YAML tag"):
		// These two repeat the input, which may be a password.
		message = `quote text that starts with "*" or "!"`
	case strings.HasSuffix(message, "cannot start any token"):
		message = "indent with spaces, not tabs, and quote text that starts with @, % or `"
	}
	return nil, fmt.Errorf("%s:%d:%d: not valid YAML: %s", f.path, load.Mark.Line, load.Mark.Column, message)
}

// pairs returns a mapping's keys with their values, less those that it reports as repeated.
func (f file) pairs(mapping *yaml.Node) (pairs [][2]*yaml.Node) {
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := unalias(pair[0])
		if line, seen := lines[key.Value]; seen {
			f.fault(f.at(key), "%q is also given on line %d: keep one", key.Value, line)
			continue
		}
		lines[key.Value] = key.Line
		pairs = append(pairs, [2]*yaml.Node{key, pair[1]})
	}
	return pairs
}

func (f file) unknown(key *yaml.Node, names []string) {
	// What follows the name in "token=..." may be a secret, so it is cut off.
	name := key.Value
	typed := key.Value
	if end := strings.IndexAny(typed, "=:"); end >= 0 {
		name = typed[:end]
		typed = typed[:end+1] + "..."
	}
	if typed == configFlag {
		f.fault(f.at(key), "a config file cannot name another")
	} else if meant := nearestFlag(name, names); meant != "" {
		f.fault(f.at(key), "unknown setting %q: did you mean %q?", typed, meant)
	} else {
		f.fault(f.at(key), "unknown setting %q: use the name of a flag that --help lists, without its dashes", typed)
	}
}

func (f file) setting(flag *pflag.Flag, value *yaml.Node) {
	_, repeated := flag.Value.(pflag.SliceValue)
	var items []string
	switch {
	case value.Tag == "!!null":
	case value.Kind == yaml.SequenceNode && repeated:
		for _, item := range value.Content {
			if text, ok := f.text(flag, item); ok {
				items = append(items, text)
			}
		}
		f.setList(flag, f.at(value), items)
	case value.Kind == yaml.MappingNode && slices.Contains(f.Pairs, flag.Name):
		for _, pair := range f.pairs(value) {
			if name := pair[0].Value; name == "" || strings.Contains(name, "=") {
				f.fault(f.at(pair[0]), `--%s: write "NAME: VALUE", with no "=" in the name`, flag.Name)
			} else if text, ok := f.text(flag, pair[1]); ok {
				items = append(items, name+"="+text)
			}
		}
		f.setList(flag, f.at(value), items)
	case value.Kind == yaml.MappingNode && repeated:
		f.fault(f.at(value), "--%s: give a list, such as [a, b]", flag.Name)
	default:
		text, _ := f.text(flag, value)
		// A secret is in the file even if a flag replaces it.
		if isSecret(flag.Name) && text != "" || flag.Name == "server" && strings.Contains(text, "@") {
			f.secretFile = f.path
		}
		f.setText(flag, f.at(value), text)
	}
}

// text returns a single value as it was written.
func (f file) text(flag *pflag.Flag, n *yaml.Node) (text string, ok bool) {
	n = unalias(n)
	switch {
	case n.Kind != yaml.ScalarNode:
		f.fault(f.at(n), "--%s: give one value here, not a list or a mapping; quote text that has a colon or brackets", flag.Name)
	case n.Tag == "!" || n.Style&yaml.TaggedStyle != 0 && n.Tag != "!!str":
		f.fault(f.at(n), `--%s: quote text that starts with "!"`, flag.Name)
	case n.Style == 0 && strings.IndexAny(n.Value, "‘’“”„") == 0:
		f.fault(f.at(n), `--%s: the text starts with a curly quote: type a straight one`, flag.Name)
	default:
		return n.Value, true
	}
	return "", false
}

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}
