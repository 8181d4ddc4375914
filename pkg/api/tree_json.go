package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// jsonReader is a decoder with its input, kept in a builder so that both are reused.
type jsonReader struct {
	jsontext.Decoder
	input bytes.Buffer
}

func (r *jsonReader) reset(data []byte) {
	r.input = *bytes.NewBuffer(data)
	// Later steps refuse these themselves, and can name the field.
	r.Reset(&r.input, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// next reads a token, and returns its length in bytes.
func (r *jsonReader) next() (int, error) {
	switch r.PeekKind() {
	case '{', '}', '[', ']':
		_, err := r.ReadToken()
		return 1, err
	default:
		value, err := r.ReadValue()
		return len(value), err
	}
}

// parseJSON adds the one JSON value in data to b.
func parseJSON(b *builder, data []byte) error {
	if len(data) > maxPooledValues {
		if err := b.expect(countJSON(data, b.limit)); err != nil {
			return err
		}
	}
	r := &b.json
	r.reset(data)
	c := newCursor(data)
	for first := true; first || r.StackDepth() > 0; first = false {
		length, err := r.next()
		if err != nil {
			return jsonSyntaxFault(data)
		}
		end := int(r.InputOffset())
		token := c.source[end-length : end]
		if token == "]" || token == "}" {
			b.close()
			continue
		}
		n := jsonNode(token)
		n.position = c.advance(end - length)
		if err := b.add(n); err != nil {
			return err
		}
	}
	if rest := data[r.InputOffset():]; len(bytes.TrimLeft(rest, " \t\r\n")) > 0 {
		return jsonSyntaxFault(data)
	}
	return nil
}

// countJSON counts the keys and values in valid JSON, until there are more than limit. It lets
// a large input be refused before any of it is held, at a small part of the cost of its tokens
// (see "too many values" in BenchmarkRefusal).
func countJSON(data []byte, limit int) int {
	n := 1
	for i := 0; i < len(data) && n <= limit; i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case ',', ':':
			n++
		case '[', '{':
			if rest := bytes.TrimLeft(data[i+1:], " \t\r\n"); len(rest) > 0 && rest[0] != ']' && rest[0] != '}' {
				n++
			}
		}
	}
	return n
}

func jsonNode(token string) node {
	switch token[0] {
	case '[':
		return node{kind: kindList}
	case '{':
		return node{kind: kindMap}
	case 'n':
		return node{kind: kindNull}
	case '"':
		return node{kind: kindScalar, text: unquoteJSON(token)}
	}
	return node{kind: kindScalar, text: token}
}

// unquoteJSON leaves invalid UTF-8 as it is, so that the validator refuses it.
func unquoteJSON(quoted string) string {
	if strings.IndexByte(quoted, '\\') < 0 || !utf8.ValidString(quoted) {
		return quoted[1 : len(quoted)-1]
	}
	// The only error left is half a surrogate pair, which becomes U+FFFD.
	text, _ := jsontext.AppendUnquote(nil, quoted)
	return string(text)
}

// jsonQuote matches where encoding/json repeats its input, which may be part of a secret.
var jsonQuote = regexp.MustCompile(` '.+?'| (true|false|null) \(expecting .*`)

// jsonSyntaxFault describes what is wrong with data, in the words of encoding/json.
func jsonSyntaxFault(data []byte) error {
	err := json.Unmarshal(data, new(json.RawMessage))
	var at position
	var found rune
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		c := newCursor(data)
		at = c.advance(max(int(syntax.Offset)-1, 0))
		found, _ = utf8.DecodeRune(data[c.offset:])
	}
	if !utf8.Valid(data) {
		return unreadable(at, "not valid JSON: it must be UTF-8 text (MessagePack needs Content-Type: application/msgpack)")
	}
	if what := lookalike(found); what != "" {
		return unreadable(at, "not valid JSON: here is "+what)
	}
	if found < ' ' && strings.HasSuffix(err.Error(), "in string literal") {
		return unreadable(at, `not valid JSON: text holds a tab, a line end or another control character: close its quotes, or write \t or \n`)
	}
	message := jsonQuote.ReplaceAllString(err.Error(), "")
	if strings.Contains(message, "looking for beginning") {
		message += ": JSON takes no comments, trailing commas, single quotes or NaN"
	}
	if strings.Contains(message, "escape") {
		message += ": write a backslash, as in a Windows path, twice"
	}
	return unreadable(at, "not valid JSON: "+message+lookalikeBefore(data, at.line))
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
