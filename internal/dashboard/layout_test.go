package dashboard

import (
	"fmt"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/billet-sched/billet/pkg/api"
)

func TestTheMapIsBoundedHoweverHostsAreGrouped(t *testing.T) {
	for _, c := range []struct {
		hosts, perCluster int
		detail            string
		drawn, parts      int
	}{
		{60, 10, "cards", 60, 1},
		{61, 10, "tiles", 61, 1},
		{10_000, 250, "mosaic", 10_000, 1},
		{10_000, 10_000, "tiles", maxTiles, 9},
		{10_000, 1, "mosaic", maxClusters, 50},
		{1000, 1, "tiles", maxClusters, 5},
	} {
		var hosts []*host
		for i := range c.hosts {
			hosts = append(hosts, newHost(&api.HostStatus{Host: api.Host{ID: strconv.Itoa(i), Cluster: strconv.Itoa(i / c.perCluster)}}, ""))
		}
		m := &mapView{request: new(pool).request(pages[0], url.Values{})}
		if err := m.arrange(hosts); err != nil {
			t.Fatal(err)
		}
		if drawn := m.Zones[0].Hosts(); m.Detail != c.detail || drawn != c.drawn || m.Pager.Of != c.parts {
			t.Errorf("%+v: it draws %d as %s, in %d parts", c, drawn, m.Detail, m.Pager.Of)
		}
	}
}

func TestAMosaicHasACellForEachHost(t *testing.T) {
	var c cluster
	for i := range 40 {
		status := &api.HostStatus{State: api.HostUp, Host: api.Host{Capacity: api.Resources{api.CPU: 10}}, Used: api.Resources{api.CPU: 6}}
		switch {
		case i == 7:
			status.State = api.HostLost
		case i == 9:
			status.HeldByContext = "nightly"
		case i > 36:
			status.Effective = api.Resources{api.CPU: 30}
		}
		c.Hosts = append(c.Hosts, newHost(status, ""))
	}
	want := []run{{"held", "M0 3.5h7"}, {"l3", "M8 3.5h207M0 11.5h71"}, {"l1", "M72 11.5h23"}, {"lost", "M96 11.5h7"}}
	if diff := cmp.Diff(want, c.Mosaic().Runs); diff != "" {
		t.Error(diff)
	}
}

func TestTheTimelineStacksOnlyWhatOverlaps(t *testing.T) {
	ago := func(minutes int) *time.Time { return new(time.Now().Add(-time.Duration(minutes) * time.Minute)) }
	tasks := []api.TaskStatus{
		{ID: "old", State: api.Succeeded, Host: "h1", Attempt: 1, Started: ago(90), Ended: ago(80)},
		{ID: "long", State: api.Running, Host: "h1", Attempt: 1, Started: ago(45)},
		{ID: "next", State: api.Failed, Host: "h1", Attempt: 1, Started: ago(12), Ended: ago(6)},
		{ID: "again", State: api.Pending, Host: "h1", Attempt: 1, Retried: []api.Attempt{{Number: 1, Host: "h1", Started: ago(24), Ended: *ago(15)}}},
		{ID: "unstarted", State: api.Assigned, Host: "h2", Attempt: 1},
	}
	var got []string
	for _, r := range newTimeline(barsOf(tasks, ""), 30*time.Minute).Rows {
		for _, b := range r.Bars {
			got = append(got, fmt.Sprintf("%s %s %s %.1f+%.1f lane %d", r.Host, b.Task, b.State, b.Left, b.Width, b.Top/laneHeight))
		}
	}
	want := []string{"h1 long running 0.0+1.0 lane 0", "h1 again retried 0.2+0.3 lane 1", "h1 next failed 0.6+0.2 lane 1"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	crowd := make([]bar, maxLanes+5)
	for i := range crowd {
		crowd[i].Width = 1
	}
	if r := newRow("h1", crowd); len(r.Bars) != maxLanes || r.Hidden != 5 {
		t.Errorf("of %d at once, %d are drawn and %d counted", len(crowd), len(r.Bars), r.Hidden)
	}
}
