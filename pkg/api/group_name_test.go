package api

import (
	"strings"
	"testing"
)

func TestAPathIsNoGroupName(t *testing.T) {
	for _, text := range []string{
		"hosts: [{id: h, pod: a/b, capacity: {cpu: 1}}]", "tasks: [{cluster: a/b}]", "tasks: [{avoid: {clusters: [a/b]}}]",
		"settings: {groups: [{zone: a/b, disabled: true}]}",
	} {
		if _, err := ReadDocument("f", []byte(text), ForPlan); err == nil || !strings.Contains(err.Error(), "not a path") {
			t.Errorf("%s: %v", text, err)
		}
	}
}
