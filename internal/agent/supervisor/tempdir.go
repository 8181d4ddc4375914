package supervisor

import (
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/tempdir"
)

// provideTempDir gives an attempt its temporary directory, which for a hook or a check is its replica's.
// The caller releases a.temp once nothing of the attempt runs.
func (s *server) provideTempDir(a *attempt, spec Spec, request *driver.Attempt) (err error) {
	if spec.TempBase == "" {
		return nil
	}
	var dir *tempdir.Dir
	if main := s.find(spec.Beside); main != nil {
		dir = main.temp.Load()
	}
	if !dir.Share() {
		dir, err = s.temp.Make(spec.TempBase, spec.Owner, spec.User)
		if err != nil {
			return err
		}
	}
	a.temp.Store(dir)
	request.TempDir = dir.Path()
	replaced := slices.ContainsFunc(request.Env, func(entry string) bool { return strings.HasPrefix(entry, "TMPDIR=") })
	// A container has a /tmp of its own.
	if !replaced && spec.Image == "" {
		request.Env = append(slices.Clip(request.Env), "TMPDIR="+request.TempDir)
	}
	return nil
}
