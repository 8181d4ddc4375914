package command

import (
	"regexp"
	"slices"
	"strings"
)

// maxLoops is how many of a program's loops are looked at.
const maxLoops = 32

// indented matches any number of lines of a Python block.
const indented = `(?:(?:[ \t\r].*)?\n)*`

var (
	// perlLoop matches an unconditional loop outside any block.
	perlLoop   = regexp.MustCompile(`\A[^{]*\bwhile ?\(1\)\s*\{`)
	pythonLoop = regexp.MustCompile(`(?m)^([ \t]*)while (?:True|1):`)
	// pythonFunction captures the name and the body of a function at the top level.
	pythonFunction = regexp.MustCompile(`(?m)^def (\w+)\((.*\n` + indented + `)`)
	// lastCall captures the function that a Python program calls last, at the top level or in the usual main block.
	lastCall = regexp.MustCompile(`(?m)^(?:if __name__.*\n` + indented + `[ \t]+)?(\w+)\(.*\)\s*\z`)

	wayOut      = regexp.MustCompile(`\b(?:break|return|yield|raise|assert|_?exit|quit|kill|last|die|goto)\b`)
	endsProgram = regexp.MustCompile(`\b(?:_?exit|quit|SystemExit)\b`)
)

// loopsForEver reports whether a Python or Perl program has a main loop that sleeps, and nothing from there on that could end it.
func loopsForEver(text string) bool {
	if loop := perlLoop.FindStringIndex(text); loop != nil {
		return sleepsWithNoWayOut(text[loop[1]:])
	}
	entry := "main"
	// A call that ends a loop's body is not the one that enters the loop.
	if call := lastCall.FindStringSubmatch(text); call != nil && !pythonLoop.MatchString(call[0]) {
		entry = call[1]
	}
	for _, loop := range pythonLoop.FindAllStringSubmatchIndex(text, maxLoops) {
		before := text[:loop[0]]
		depth := loop[3] - loop[2]
		if isSureToReach(before, depth, entry) {
			rest, _, _ := strings.Cut(text[loop[1]:], "except KeyboardInterrupt")
			return sleepsWithNoWayOut(rest) && !catchesOutside(rest, depth) && !callsAnExit(rest, before, entry)
		}
	}
	return false
}

func sleepsWithNoWayOut(rest string) bool {
	return strings.Contains(rest, "sleep") && !wayOut.MatchString(rest)
}

// splitIndent returns a line's indentation and the rest of it.
func splitIndent(line string) (depth int, code string) {
	code = strings.TrimLeft(line, " \t")
	return len(line) - len(code), code
}

// isSureToReach reports whether every block around a line is entered unconditionally. The line
// follows the text before, at that depth, and entry is the function that the program is known to call.
func isSureToReach(before string, depth int, entry string) bool {
	entered := []string{"def main(", "def " + entry + "(", "if __name__", "with ", "try:"}
	for _, line := range slices.Backward(strings.Split(before, "\n")) {
		outer, code := splitIndent(line)
		if outer >= depth || strings.TrimSpace(code) == "" || code[0] == '#' {
			continue
		}
		if !slices.ContainsFunc(entered, func(start string) bool { return strings.HasPrefix(code, start) }) {
			return false
		}
		depth = outer
	}
	return true
}

// catchesOutside reports whether an exception may be the planned end of a loop at that depth.
func catchesOutside(rest string, depth int) bool {
	for line := range strings.Lines(rest) {
		if outer, code := splitIndent(line); outer <= depth && strings.HasPrefix(code, "except") {
			return true
		}
	}
	return false
}

// callsAnExit reports whether rest calls a function, defined in the text before, that may end the program.
// The call that enters the loop does not count.
func callsAnExit(rest, before, entry string) bool {
	return slices.ContainsFunc(pythonFunction.FindAllStringSubmatch(before, -1), func(function []string) bool {
		name, body := function[1], function[2]
		return name != "main" && name != entry && endsProgram.MatchString(body) && strings.Contains(rest, name+"(")
	})
}
