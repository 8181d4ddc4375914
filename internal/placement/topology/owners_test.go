package topology

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
)

func TestOwnerCountsAgreeWithAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var got OwnerCounts
	want := map[string]TaskCount{}
	for range 2000 {
		owner, n := fmt.Sprint(r.IntN(6)), TaskCount{1, 1}
		if want[owner].Known > 0 && r.IntN(3) > 0 {
			n = TaskCount{-1, -1}
		}
		got.Add(owner, n)
		want[owner] = want[owner].plus(n)
		if want[owner].Known == 0 {
			delete(want, owner)
		}
		if all := maps.Collect(got.all()); got.of(owner) != want[owner] || !maps.Equal(all, want) {
			t.Fatalf("got %v, want %v", all, want)
		}
	}
}
