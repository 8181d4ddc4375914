package command

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

// programHead is how much of any program is looked at, and scriptHead how much of a shell's script.
const (
	programHead = 4096
	scriptHead  = 256 << 10
)

const (
	utf8Mark = "\xef\xbb\xbf"

	hasCRLF = "it has Windows line endings (CRLF); save it with LF, or convert it with dos2unix"
	hasMark = "it begins with a byte-order mark; save it as UTF-8 without one, or convert it with dos2unix"
	isUTF16 = "it is in UTF-16; save it as UTF-8 without a byte-order mark, or convert it with dos2unix"
)

// readHead returns the beginning of an ordinary file, or nothing. It never opens a device,
// a pipe or one of the kernel's files of size 0, since reading those has effects.
func readHead(path string, limit int64) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer syscall.Close(fd)
	head := make([]byte, min(info.Size(), limit))
	n, _ := syscall.Read(fd, head)
	return head[:max(n, 0)]
}

// executableFault says why a file that the kernel is to execute would fail, or "".
func executableFault(path string) string {
	head := readHead(path, programHead)
	switch {
	case hasUTF16Mark(head):
		return isUTF16
	case bytes.HasPrefix(head, []byte(utf8Mark+"#!")):
		return hasMark
	case !bytes.HasPrefix(head, []byte("#!")):
		return ""
	}
	line, _, _ := strings.Cut(string(head[len("#!"):]), "\n")
	words := strings.Fields(line)
	if len(words) > 1 && filepath.Base(words[0]) == "env" {
		words = words[1:]
	}
	forShell := slices.ContainsFunc(words, isShell)
	// After an option, as in "perl -w", the interpreter may well accept the carriage return.
	if strings.HasSuffix(line, "\r") && (len(words) == 1 || forShell) {
		return hasCRLF
	}
	if forShell {
		return shellScriptFault(path)
	}
	return ""
}

// shellScriptFault says why a shell would misread a file, or "".
func shellScriptFault(path string) string {
	switch head := readHead(path, scriptHead); {
	case hasUTF16Mark(head):
		return isUTF16
	case commandEndsInCR(string(head)):
		return hasCRLF
	case bytes.HasPrefix(head, []byte(utf8Mark)):
		return hasMark
	}
	return ""
}

var (
	hereDocument = regexp.MustCompile(`(?:^|[^<])<<-?\s*["'\\]?([^\s"'<>;&|()]+)`)
	arithmetic   = regexp.MustCompile(`\(\(.*?\)\)`)
	// lastCommand matches a line after which a shell reads no further, so that a payload may follow.
	lastCommand = regexp.MustCompile(`^(exit\b|exec [^<>&0-9{])`)
)

// commandEndsInCR reports whether a shell would take a line's carriage return for part of a command.
// One in a comment, in quotes, in a here-document or in a payload is harmless, or is meant.
func commandEndsInCR(script string) bool {
	var quote byte
	// delimiters end the here-documents that are open, in order.
	var delimiters []string
	for line := range strings.Lines(script) {
		if len(delimiters) > 0 {
			if strings.Trim(line, "\t\n") == delimiters[0] {
				delimiters = delimiters[1:]
			}
			continue
		}
		if strings.Contains(line, "\x00") {
			return false
		}
		line, quote = cutComment(line, quote)
		if quote == 0 && strings.HasSuffix(line, "\r\n") {
			return true
		}
		if lastCommand.MatchString(line) {
			return false
		}
		// Quotes nest inside a command substitution, which this does not follow.
		if quote != 0 && strings.Contains(line, "$(") {
			return false
		}
		for _, match := range hereDocument.FindAllStringSubmatch(arithmetic.ReplaceAllString(line, ""), -1) {
			delimiters = append(delimiters, match[1])
		}
	}
	return false
}

// cutComment takes the quote that is open where a line begins, or zero, and returns the one open at its end.
func cutComment(line string, quote byte) (code string, open byte) {
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && quote != '\'':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '\'' || c == '"':
			quote = c
		case c == '#' && (i == 0 || strings.IndexByte(" \t;", line[i-1]) >= 0):
			return line[:i], 0
		}
	}
	return line, quote
}

func hasUTF16Mark(head []byte) bool {
	return bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(head, []byte("\xfe\xff"))
}
