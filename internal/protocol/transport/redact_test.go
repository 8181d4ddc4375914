package transport

import "testing"

func TestRedactedDropsSecrets(t *testing.T) {
	if got := Redacted("nats://ann:p@ss@a:1,token@b:2,c:3"); got != "nats://a:1,b:2,c:3" {
		t.Error(got)
	}
}
