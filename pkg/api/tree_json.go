package api

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"
)

// parseJSON leaves syntax and escapes to encoding/json, and finds the tokens
// itself: that package's tokens have no lines, and cost an allocation each.
func parseJSON(b *builder, data []byte) error {
	if !json.Valid(data) {
		return jsonSyntaxFault(data)
	}
	return parseValidJSON(b, data)
}

func parseValidJSON(b *builder, data []byte) error {
	c := newCursor(data)
	for i := 0; i < len(c.source); {
		n, length := node{kind: kindScalar}, 1
		switch rest := c.source[i:]; rest[0] {
		case ' ', '\t', '\r', '\n', ',', ':':
			i++
			continue
		case ']', '}':
			b.close()
			i++
			continue
		case '[':
			n.kind = kindList
		case '{':
			n.kind = kindMap
		case 'n':
			n.kind, length = kindNull, len("null")
		case '"':
			n.text, length = jsonString(rest)
		default:
			if length = strings.IndexAny(rest, " \t\r\n,]}"); length < 0 {
				length = len(rest)
			}
			n.text = rest[:length]
		}
		n.position = c.advance(i)
		if err := b.add(n); err != nil {
			return err
		}
		i += length
	}
	return nil
}

// jsonString reads the valid string that source starts with.
func jsonString(source string) (text string, length int) {
	escaped := false
	for length = 1; source[length] != '"'; length++ {
		if source[length] == '\\' {
			escaped = true
			length++
		}
	}
	raw := source[1:length]
	length++
	// Unmarshal would replace invalid UTF-8, which has to be seen and refused.
	if escaped && utf8.ValidString(raw) {
		var unescaped string
		if json.Unmarshal([]byte(source[:length]), &unescaped) == nil {
			return unescaped, length
		}
	}
	return raw, length
}

// jsonQuote matches where encoding/json repeats its input, which may be part of a secret.
var jsonQuote = regexp.MustCompile(` '.+?'| (true|false|null) \(expecting .*`)

func jsonSyntaxFault(data []byte) error {
	err := json.Unmarshal(data, new(json.RawMessage))
	var at position
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		c := newCursor(data)
		at = c.advance(max(int(syntax.Offset)-1, 0))
	}
	if !utf8.Valid(data) {
		return unreadable(at, "not valid JSON: it must be UTF-8 text (MessagePack needs Content-Type: application/msgpack)")
	}
	message := jsonQuote.ReplaceAllString(err.Error(), "")
	if strings.Contains(message, "looking for beginning") {
		message += ": JSON takes no comments, trailing commas, single quotes or NaN"
	}
	return unreadable(at, "not valid JSON: "+message)
}

// cursor turns rising offsets into positions.
type cursor struct {
	source string
	offset int
	at     position
}

func newCursor(data []byte) cursor { return cursor{source: string(data), at: position{1, 1}} }

func (c *cursor) advance(offset int) position {
	for ; c.offset < offset; c.offset++ {
		if b := c.source[c.offset]; b == '\n' {
			c.at = position{c.at.line + 1, 1}
		} else if utf8.RuneStart(b) {
			c.at.column++
		}
	}
	return c.at
}
