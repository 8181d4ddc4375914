package command

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/driver"
)

// A script that was saved on Windows fails with an error that points elsewhere, or, worse,
// runs with a carriage return in its file names and exits 0. So it is refused, with the cause.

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

// shells take a carriage return for part of a word. Python, Perl and most others do not.
var shells = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"}

func isShell(path string) bool { return slices.Contains(shells, filepath.Base(path)) }

// wrappers run the command that follows their own arguments.
var wrappers = []string{
	"env", "nice", "ionice", "nohup", "setsid", "stdbuf",
	"taskset", "time", "timeout", "chrt", "numactl", "sudo", "flock",
}

// checkScript looks at the program that was found for c or, if that is a shell, at its script.
func checkScript(program string, c Line) error {
	if slices.Contains(wrappers, filepath.Base(program)) {
		return checkWrapped(c)
	}
	if !isShell(program) {
		if fault := executableFault(program); fault != "" {
			return notExecutable(c.Args[0], fault)
		}
		return nil
	}
	name, inline := scriptArgument(c.Args[1:])
	if inline {
		return checkInline(name, c)
	}
	if name == "" {
		return nil
	}
	if fault := shellScriptFault(inDir(c.Dir, name)); fault != "" {
		return &driver.CommandError{
			Code:   exitNotExecutable,
			Reason: fmt.Sprintf("script %q cannot be run by %s: %s", name, c.Args[0], fault),
		}
	}
	return nil
}

func inDir(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// checkWrapped takes the first of a wrapper's arguments that names a program for its command.
func checkWrapped(c Line) error {
	isEnv := filepath.Base(c.Args[0]) == "env"
	// The first operand of flock is the file to lock.
	needsLock := filepath.Base(c.Args[0]) == "flock"
	for len(c.Args) > 1 {
		previous := c.Args[0]
		word := c.Args[1]
		c.Args = c.Args[1:]
		switch {
		case isEnv && (previous == "-C" || previous == "--chdir"):
			c.Dir = inDir(c.Dir, word)
		case strings.HasPrefix(word, "-") || strings.Contains(word, "="):
		case needsLock:
			needsLock = false
		default:
			if paths, err := lookPath(word, c.Env, c.Dir, false); err == nil {
				return checkScript(paths[0], c)
			}
		}
	}
	return nil
}

// inertCommands neither run another program nor change what a file holds.
var inertCommands = []string{
	":", "chmod", "date", "echo", "export", "hostname", "ls", "mkdir",
	"printf", "pwd", "set", "sleep", "true", "ulimit", "umask",
}

var (
	// simpleCommand matches a command that has no redirection, substitution or comment, and after which the next one runs.
	simpleCommand = regexp.MustCompile(`^((?:[^;&|<>()#'"\\\n\x60]|'[^']*'|"[^"(\\\x60]*")*)(?:\|\| *exit[ 0-9]*)?(?:&&|;|\n)`)
	// assignments matches the variables that are set before a command.
	assignments = regexp.MustCompile(`^\s*(?:\w+=[^\s;&|<>()'"\\\x60]*(?:[ \t]+|$))*`)
	// setsPath matches a command that changes where programs or directories are found.
	setsPath   = regexp.MustCompile(`\b(CD)?PATH=`)
	commandEnd = regexp.MustCompile(`[;&|\n]`)
)

// checkInline looks at the argument of "sh -c", and at the first program that it runs after any inertCommands.
// It looks no further, since that program may write or convert the files of those that follow.
func checkInline(script string, c Line) error {
	// "$(cat job.sh)" drops the last line feed.
	if commandEndsInCR(script + "\n") {
		return &driver.CommandError{
			Code:   exitNotExecutable,
			Reason: fmt.Sprintf("the script given to %s -c cannot be run: %s", c.Args[0], hasCRLF),
		}
	}
	script, c.Dir = skipInert(script, c.Dir)
	command := commandEnd.Split(script, 2)[0]
	c.Args, _ = literalWords(command)
	if len(c.Args) == 0 || setsPath.MatchString(command) {
		return nil
	}
	paths, err := lookPath(c.Args[0], c.Env, c.Dir, false)
	if err != nil {
		return nil //nolint:nilerr // The shell may know the word, and says so if it does not.
	}
	return checkScript(paths[0], c)
}

// skipInert returns what follows a script's first inertCommands, and the directory in which that runs.
func skipInert(script, dir string) (rest, restDir string) {
	for {
		match := simpleCommand.FindStringSubmatch(script)
		if match == nil || setsPath.MatchString(match[1]) {
			return script, dir
		}
		switch words, whole := literalWords(match[1]); {
		case whole && len(words) == 0:
		case whole && len(words) == 2 && words[0] == "cd":
			dir = inDir(dir, words[1])
		case len(words) == 0 || !slices.Contains(inertCommands, words[0]):
			return script, dir
		}
		script = script[len(match[0]):]
	}
}

// literalWords returns a command's words from its program on, up to the first that only the shell can expand.
func literalWords(command string) (words []string, whole bool) {
	words = strings.Fields(assignments.ReplaceAllString(command, ""))
	if len(words) > 0 && words[0] == "exec" {
		words = words[1:]
	}
	if i := slices.IndexFunc(words, func(word string) bool { return strings.ContainsAny(word, "$~`'\"\\") }); i >= 0 {
		return words[:i], false
	}
	return words, true
}

// scriptArgument returns the file that a shell with these arguments reads, or with -c the script itself, or "".
func scriptArgument(args []string) (script string, inline bool) {
	for i := 0; i < len(args); i++ {
		arg := args[i]
		switch {
		case strings.HasPrefix(arg, "--"):
			continue
		case !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+"):
			return arg, inline
		case strings.Contains(arg, "s"):
			// The commands come from standard input.
			return "", false
		case strings.ContainsAny(arg, "oO"):
			// The next argument is the name of an option.
			i++
		}
		inline = inline || strings.Contains(arg, "c")
	}
	return "", false
}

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
