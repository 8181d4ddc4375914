package textfile

import "bytes"

// FenceFault is the message for the line that FindFence returns.
const FenceFault = "this line is a Markdown code fence: keep only what is between the fences"

// FindFence returns the number of the first line that is a Markdown code fence, or 0.
// It is for a file that a parser has refused at faultLine. An indented fence may be
// part of a block of text, so it counts only there or at the start of the file.
func FindFence(data []byte, faultLine int) int {
	number := 0
	atStart := true
	for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		number++
		if atStart || number == faultLine {
			line = bytes.TrimSpace(line)
		}
		if bytes.HasPrefix(line, []byte("```")) || bytes.HasPrefix(line, []byte("~~~")) {
			return number
		}
		atStart = atStart && len(line) == 0
	}
	return 0
}
