package supervisor

import (
	"fmt"
	"testing"
)

func TestStreamThatIsWrittenFirstComesFirstWithoutAPause(t *testing.T) {
	f := open(t, t.TempDir())
	for i := range 40 {
		key, first := fmt.Sprint(i), i%2
		f.start(script(key, fmt.Sprintf("echo first >&%d; echo second >&%d", 1+first, 2-first)))
		f.ended(key)
		if read := origins(f.read(key, Offsets{})); len(read) != len("first\nsecond\n") || read[0].stream != first {
			t.Errorf("%s was written first, and this was read: %v", streamNames[first], read)
		}
	}
}
