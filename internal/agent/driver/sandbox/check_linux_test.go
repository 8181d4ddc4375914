package sandbox

import (
	"strings"
	"testing"
)

const MaxIdle = maxIdle

func TestDiagnosisNamesTheRemedy(t *testing.T) {
	const denied = "mount /: permission denied"
	for _, c := range []struct {
		failure      string
		unprivileged bool
		settings     map[string]string
		want         string
	}{
		{"open_tree /proc: function not implemented", false, nil, "Linux 5.2"},
		{denied, false, map[string]string{"user.max_user_namespaces": "0"}, "container"},
		{denied, true, map[string]string{"user.max_user_namespaces": "0"}, "sysctl user.max_user_namespaces"},
		{denied, true, map[string]string{"kernel.unprivileged_userns_clone": "0"}, "sysctl kernel.unprivileged_userns_clone"},
		{denied, true, map[string]string{"kernel.apparmor_restrict_unprivileged_userns": "1"}, "AppArmor"},
		{denied, true, nil, "as root with --task-user"},
	} {
		if got := diagnose(c.failure, c.unprivileged, func(name string) string { return c.settings[name] }); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
