package phrase

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsACommandBackAsItsWords(t *testing.T) {
	words := []string{"plain", "", "a b", "it's", `"$HOME"`, "*", "~", "#", "a;b|c&", "back\\slash", "two\nlines", "`date`", "naïve"}
	line := Command(append([]string{"printf", "%s,"}, words...))
	got, err := exec.CommandContext(t.Context(), "sh", "-c", line).Output()
	if want := strings.Join(words, ",") + ","; err != nil || string(got) != want {
		t.Errorf("%s prints %q, %v; want %q", line, got, err, want)
	}
}
