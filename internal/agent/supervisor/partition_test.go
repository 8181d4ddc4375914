package supervisor

import (
	"os"
	"testing"
	"time"
)

func TestDirectoryWithoutANotedOwner(t *testing.T) {
	f := open(t, t.TempDir())
	j := f.janitor(Retention{})
	f.leave("services/s/0", 0)
	f.leave("services/s/1", 0)
	must(t, os.Mkdir(f.PartitionDir("s", 2), 0o700))
	for partition, inherit := range []bool{true, false, false} {
		_, err := j.ClaimPartition("s", partition, "ann", inherit)
		must(t, err)
	}
	f.wantLeft(j, "services/s/0 services/s/1.unknown-owner services/s/2")
}

func TestDirectoryThatIsSetAsideGoesByItsRetention(t *testing.T) {
	f := open(t, t.TempDir())
	j := f.janitor(Retention{PartitionAge: time.Nanosecond})
	j.HoldReplica("key", "s", 0)
	for _, owner := range []string{"ann", "bob"} {
		_, err := j.ClaimPartition("s", 0, owner, true)
		must(t, err)
		f.leave("services/s/0", 0)
	}
	f.wantLeft(j, "services/s/0")
}
