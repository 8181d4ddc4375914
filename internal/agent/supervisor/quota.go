package supervisor

import (
	"fmt"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/pkg/api"
)

// reasonOverQuota stands for the reason of a kill until the attempt has ended.
const reasonOverQuota = "killed for going over its disk request"

// LimitDisk replaces the DiskLimit of the replica that has a log of this name.
func (c *Client) LimitDisk(log string, bytes int64) { c.send(command{LimitDisk: log, Limit: bytes}) }

// diskLimitOf returns the limit of the replica that has a log of this name. One that is new has so many bytes.
func (s *server) diskLimitOf(log string, bytes int64) *workdir.DiskLimit {
	limit, _ := s.diskLimits.LoadOrStore(log, workdir.NewDiskLimit(bytes))
	return limit.(*workdir.DiskLimit)
}

// quotaOf returns nil for an attempt that needs none, and an error for one that must not start.
// It may take long, and must come before the launch.
func (s *server) quotaOf(spec Spec) (*workdir.Quota, error) {
	switch {
	case spec.isTask() && spec.DiskLimit > 0:
		return s.dir.TaskQuota(spec.Key, spec.DiskLimit), nil
	case spec.isTask() || spec.Beside != "":
		return nil, nil
	}
	quota, excess := workdir.ReplicaQuota(spec.Dir, s.diskLimitOf(spec.Log, spec.DiskLimit))
	if excess.Used > 0 {
		reason := describeExcess(excess) + ", and kept growing; raise its disk request, or remove files from its directory"
		return nil, &driver.CommandError{Code: exitIncomplete, Reason: reason}
	}
	return quota, nil
}

// enforce kills an attempt that exceeds its quota, which may be nil. Call finish once nothing of the attempt
// runs. That returns the reason for which it fails, or "".
func (s *server) enforce(quota *workdir.Quota, a *attempt, spec Spec, instance driver.Instance) (finish func() string) {
	if quota == nil {
		return func() string { return "" }
	}
	temp := a.temp.Load().Path()
	if spec.Root != nil {
		// A container's /tmp is part of its root, and all that it writes there counts.
		temp = s.dir.Container(spec.Key)
	}
	done := make(chan struct{})
	found := make(chan workdir.Excess, 1)
	go func() {
		excess := quota.Watch(done, temp, instance.Writes)
		found <- excess
		if excess.Used > 0 {
			a.kill(reasonOverQuota)
		}
	}()
	return func() string {
		close(done)
		var excess workdir.Excess
		select {
		case excess = <-found:
		default:
			// The end of a replica must not wait for a measurement.
		}
		if excess.Used == 0 && spec.isTask() {
			excess = quota.Check(temp, instance.Writes)
		}
		if excess.Used == 0 {
			return ""
		}
		return describeExcess(excess)
	}
}

func describeExcess(excess workdir.Excess) string {
	const mebibyte = 1 << 20
	used := api.Quantity((excess.Used + mebibyte - 1) / mebibyte * mebibyte)
	return fmt.Sprintf("it went over its disk request of %s, with %s of files", api.Quantity(excess.Limit).Text(api.Disk), used.Text(api.Disk))
}
