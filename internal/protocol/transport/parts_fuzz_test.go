package transport

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

// FuzzAssembler delivers the parts of three messages in any order, with losses, repeats
// and a header of the fuzzer's own among them. Only a whole message may come out.
func FuzzAssembler(f *testing.F) {
	f.Add([]byte{0, 1, 2, 3, 4, 5, 6, 7, 8}, "x 0 1")
	f.Add([]byte{0, 1, 3, 2, 4, 4, 5, 6, 9, 7, 8}, "x 0 -1")
	f.Add([]byte{9, 0, 9, 1, 2}, "x 1 99999999999999999999")
	part := func(header, data string) *nats.Msg {
		return &nats.Msg{Header: nats.Header{partHeader: {header}}, Data: []byte(data)}
	}
	ids := [...]string{"first", "second", "third"}
	f.Fuzz(func(t *testing.T, order []byte, stray string) {
		for _, id := range ids {
			if strings.Contains(stray, id) {
				t.Skip("real ids are random")
			}
		}
		var a Assembler
		send := func(message, i int) (string, bool) {
			data, whole := a.Add(part(fmt.Sprintf("%s %d 3", ids[message], i), fmt.Sprintf("%d%d", message, i)))
			if want := fmt.Sprintf("%[1]d0%[1]d1%[1]d2", message); whole && string(data) != want {
				t.Fatalf("assembled %q, want %q", data, want)
			}
			return string(data), whole
		}
		for _, n := range order {
			n %= 10
			if n < 9 {
				send(int(n/3), int(n%3))
			} else if data, whole := a.Add(part(stray, "?")); whole && string(data) != "?" {
				t.Fatalf("the header %q released %q", stray, data)
			}
		}
		for i := range 3 {
			if _, whole := send(0, i); whole != (i == 2) {
				t.Fatalf("afterwards, part %d of 3 gives whole = %v", i, whole)
			}
		}
	})
}
