package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

const (
	// formatVersion covers all that a supervisor stores: the directories, the records
	// and the names of output files. A field that is safe to ignore needs no new one.
	formatVersion = 1
	formatPrefix  = "billet data directory, format "
)

// CheckFormat refuses a data directory that a newer version has used, or whose tasks,
// replicas or services are someone else's. It changes nothing.
func CheckFormat(dir string) error {
	if _, err := Layout(dir).storedFormat(); err != nil {
		return err
	}
	return Layout(dir).checkUnclaimed()
}

// storedFormat returns zero for a directory that has not been marked yet.
func (l Layout) storedFormat() (version int, err error) {
	text, err := os.ReadFile(l.format())
	// A power cut can leave a new file empty.
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0 {
		return 0, nil
	}
	if err == nil {
		version, err = parseFormat(string(text))
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", l.format(), err)
	}
	return version, nil
}

func parseFormat(text string) (int, error) {
	line, _, _ := strings.Cut(text, "\n")
	digits, ok := strings.CutPrefix(line, formatPrefix)
	version, err := strconv.Atoi(strings.TrimSpace(digits))
	switch {
	case !ok || err != nil || version < 1:
		return 0, errors.New("this file does not name a format of Billet's; choose another --data-dir")
	case version > formatVersion:
		return 0, fmt.Errorf("the data directory is in format %d, and this version of Billet reads up to format %d; "+
			"upgrade it, or choose another --data-dir",
			version, formatVersion)
	}
	return version, nil
}

func (l Layout) markFormat() error {
	if version, err := l.storedFormat(); err != nil || version == formatVersion {
		return err
	}
	return os.WriteFile(l.format(), fmt.Appendf(nil, "%s%d\n", formatPrefix, formatVersion), 0o600)
}
