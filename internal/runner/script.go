package runner

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A script that was saved on Windows fails with an error that points elsewhere, or, worse,
// runs with a carriage return in its file names and exits 0. So it is refused, with the cause.

// scriptHead is how much of a file is looked at.
const scriptHead = 4096

const (
	utf8Mark = "\xef\xbb\xbf"

	hasCRLF = "it has Windows line endings (CRLF); save it with LF, or convert it with dos2unix"
	hasMark = "it begins with a byte-order mark; save it as UTF-8 without one, or convert it with dos2unix"
	isUTF16 = "it is in UTF-16; save it as UTF-8 without a byte-order mark, or convert it with dos2unix"
)

// shells take a carriage return for part of a word. Python, Perl and most others do not.
var shells = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}

func isShell(path string) bool { return slices.Contains(shells, filepath.Base(path)) }

// checkScript looks at the program that was found for spec or, if that is a shell, at its script.
func checkScript(program string, spec Spec) error {
	if !isShell(program) {
		if fault := executableFault(readHead(program)); fault != "" {
			return notExecutable(spec.Command[0], fault)
		}
		return nil
	}
	name := scriptArgument(spec.Command[1:])
	if name == "" {
		return nil
	}
	path := name
	if !filepath.IsAbs(path) {
		path = filepath.Join(spec.Dir, path)
	}
	if fault := shellScriptFault(readHead(path)); fault != "" {
		return &commandError{exitNotExecutable, fmt.Sprintf("script %q cannot be run by %s: %s", name, spec.Command[0], fault)}
	}
	return nil
}

// scriptArgument returns the file that a shell with these arguments reads, or "".
func scriptArgument(args []string) string {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case strings.HasPrefix(arg, "--"):
		case !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+"):
			return arg
		case strings.ContainsAny(arg, "cs"):
			// The commands come from an argument, or from standard input.
			return ""
		case strings.ContainsAny(arg, "oO"):
			// The next argument is the name of an option.
			i++
		}
	}
	return ""
}

// readHead returns the beginning of an ordinary file, or nothing. It never opens a device,
// a pipe or one of the kernel's files of size 0, since reading those has effects.
func readHead(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer syscall.Close(fd)
	head := make([]byte, scriptHead)
	n, _ := syscall.Read(fd, head)
	return head[:max(n, 0)]
}

// executableFault says why a file that the kernel is to execute would fail, or "".
func executableFault(head []byte) string {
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
	return ""
}

// shellScriptFault says why a shell would misread a file, or "". It lets pass what is
// harmless in a comment, and a carriage return in a file whose first line has none.
func shellScriptFault(head []byte) string {
	if hasUTF16Mark(head) {
		return isUTF16
	}
	first, _, _ := bytes.Cut(head, []byte("\n"))
	if bytes.HasSuffix(first, []byte("\r")) {
		for line := range bytes.Lines(head) {
			if bytes.HasSuffix(line, []byte("\r\n")) && !bytes.Contains(line, []byte("#")) {
				return hasCRLF
			}
		}
	}
	if bytes.HasPrefix(head, []byte(utf8Mark)) {
		return hasMark
	}
	return ""
}

func hasUTF16Mark(head []byte) bool {
	return bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(head, []byte("\xfe\xff"))
}
