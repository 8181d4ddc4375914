package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/pkg/api"
)

// flagFaults gathers everything that is wrong with a command line.
type flagFaults []error

func (f *flagFaults) check(flag string, err error) {
	if err != nil {
		*f = append(*f, fmt.Errorf("--%s: %w", flag, err))
	}
}

// checkFields reports the faults of a task or a host under the flags that set those fields.
func (f *flagFaults) checkFields(err error) {
	faults, _ := errors.AsType[api.Faults](err)
	for _, fault := range faults {
		path := strings.TrimPrefix(strings.TrimPrefix(fault.Field, "tasks[0]"), ".")
		field, key, _ := strings.Cut(path, ".")
		field, _, _ = strings.Cut(field, "[")
		field = strings.ReplaceAll(field, "_", "-")
		switch {
		case field == "" || field == "command":
			*f = append(*f, errors.New(fault.Message))
			continue
		case field == "resources" && (key == api.CPU || key == api.Memory || key == api.GPU):
			field = key
		case field == "resources" || field == "tags" || field == "labels":
			field = strings.TrimSuffix(field, "s")
		case field == "inputs" || field == "outputs":
			field = strings.TrimSuffix(field, "puts")
		case field == "avoid":
			level, _, _ := strings.Cut(key, "[")
			field += "-" + cmp.Or(strings.TrimSuffix(level, "s"), "*")
		case key != "":
			field += " " + key
		}
		f.check(field, errors.New(fault.Message))
	}
}

// chooseFlag is for an optional word whose fault is reported with the others, rather than as it is parsed.
func chooseFlag[T ~string](faults *flagFaults, flag string, typed T, valid []T) T {
	word, err := cmdline.Choose(typed, valid)
	if typed != "" {
		faults.check(fmt.Sprintf("%s %q", flag, typed), err)
	}
	return word
}
