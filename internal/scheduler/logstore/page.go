package logstore

import (
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
)

// answers reports whether a page has something past a request's position, or is the last.
func answers(page protocol.Output, request protocol.OutputRequest) bool {
	if tail := request.Reader.Tail; tail > 0 {
		return page.Done || end(page) > page.Printed-tail
	}
	return page.Done || page.Stdout.Next > request.Stdout || page.Stderr.Next > request.Stderr
}

// answer returns the part of a page that follows a request's position. Whatever lies between the two counts as dropped.
func answer(page protocol.Output, request protocol.OutputRequest) *protocol.Output {
	from := [2]int64{request.Stdout, request.Stderr}
	if tail := request.Reader.Tail; tail > 0 {
		from = positionAt(page, max(0, page.Printed-tail))
	}
	out := page
	out.Stored = true
	out.Runs = slices.Clone(page.Runs)
	for stream, chunk := range []*protocol.Chunk{&out.Stdout, &out.Stderr} {
		ahead := from[stream] - start(*chunk)
		skip := int(min(max(ahead, 0), int64(len(chunk.Data))))
		*chunk = protocol.Chunk{Dropped: max(-ahead, 0), Data: chunk.Data[skip:], Next: max(chunk.Next, from[stream])}
		for i := stream; i < len(out.Runs); i += 2 {
			n := min(skip, max(out.Runs[i], 0))
			out.Runs[i] -= n
			skip -= n
		}
	}
	return &out
}

func start(c protocol.Chunk) int64 { return c.Next - int64(len(c.Data)) }

// positionAt returns the position in stdout and stderr after so many bytes of both, which lies in a page or before it.
func positionAt(page protocol.Output, total int64) [2]int64 {
	at := [2]int64{start(page.Stdout), start(page.Stderr)}
	left := total - at[0] - at[1]
	if left < 0 {
		// The order within a gap is unknown.
		fromStderr := max(min(-left, page.Stderr.Dropped), -left-at[0])
		return [2]int64{at[0] + left + fromStderr, at[1] - fromStderr}
	}
	for i, run := range page.Runs {
		n := min(left, int64(run))
		at[i%2] += n
		left -= n
	}
	return at
}
