package bench

import (
	"strings"
	"testing"
)

func TestSameContentsFindsEveryDifference(t *testing.T) {
	const sent = ".\n11 1 ./a\n22 2 ./b\n"
	for arrived, want := range map[string]string{
		"22 2 ./b\n.\n11 1 ./a\n":      "",
		".\n11 1 ./a\n":                `did not arrive: "22 2 ./b"`,
		".\n12 1 ./a\n22 2 ./b\n":      `did not arrive: "11 1 ./a"`,
		".\n11 1 ./a\n22 2 ./b\n./c\n": `was not sent: "./c"`,
	} {
		err := sameContents(arrived, sent)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", arrived, err, want)
		}
	}
}
