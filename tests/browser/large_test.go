// Under the race detector, this pool would take minutes.

//go:build !race

package browser

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/billet-sched/billet/internal/dashboard/webtest"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// stopwatch times each update that a page applies, up to the end of its layout.
const stopwatch = `{
	const listen = EventSource.prototype.addEventListener;
	EventSource.prototype.addEventListener = function (kind, apply) {
		listen.call(this, kind, kind != "page" ? apply : (event) => {
			const began = performance.now();
			apply(event);
			document.body.offsetHeight;
			window.updateTook = performance.now() - began;
		});
	};
}`

// logCosts gives the figures in docs/performance.md.
func (b tab) logCosts(name string) {
	b.T.Helper()
	b.T.Logf("%-8s %s", name, value[string](b, `(n => [
		"served in " + Math.round(n.responseEnd - n.requestStart) + " ms", "loaded in " + Math.round(n.domContentLoadedEventEnd) + " ms",
		Math.round(n.decodedBodySize / 1000) + " kB", Math.round(n.encodedBodySize / 1000) + " kB compressed",
		"an update takes " + Math.round(updateTook) + " ms", live.textContent,
	].join(", "))(performance.getEntriesByType("navigation")[0])`))
}

// This runs alone, since filling its pool would starve the others.
func TestTenThousandHosts(t *testing.T) {
	b := newTab(t, scheduler.Config{ReserveAfter: 500 * time.Millisecond})
	b.setUpQueues()
	var hosts []api.Host
	var tasks []api.Task
	for i := range 40 {
		zone := []string{"ap-south", "eu-north", "us-east", "us-west"}[i/10]
		cluster := fmt.Sprintf("c%02d", i+1)
		hosts = append(hosts, rack(zone, cluster, cluster, 250, size(32, 128, 0))...)
		job := api.Task{Queue: []string{"ci", "research/vision", "research/speech"}[i%3], Cluster: cluster, Command: forever}
		for j, cores := range []api.Quantity{30, 24, 18, 10} {
			job.ID = fmt.Sprintf("job-%d-%d", i, j)
			job.Count = 5 + (i*(7+j*6)+j*11)%50
			job.Resources = size(cores, 2*cores, 0)
			tasks = append(tasks, job)
		}
	}
	for i := range 250 {
		hosts[5000+i].Tags = []string{"ssd"}
	}
	b.Simulate(hosts...)
	tasks = append(tasks,
		api.Task{ID: "bench", Count: 12, Cluster: "c03", Exclusivity: api.Exclusive, Command: forever},
		api.Task{ID: "blip", Count: 30, Cluster: "c01", Command: webtest.Exits(0, time.Second)},
		api.Task{ID: "broken", Count: 3, Cluster: "c39", Command: webtest.Exits(1, 2*time.Second)},
		api.Task{ID: "first", Require: on("c02-250"), Command: forever},
		api.Task{ID: "whole", Require: on("c02-250"), Resources: size(32, 1, 0), Command: forever},
		api.Task{ID: "too-big", Resources: size(64, 1, 0), Command: forever})
	b.submit("ann", api.Document{Tasks: tasks, Services: []api.Service{
		{Name: "archive", Replicas: 2, Tags: []string{"tape"}, Command: forever},
		{Name: "index", Partitions: 200, Replicas: 3, Tags: []string{"ssd"}, Resources: size(1, 4, 0), Command: forever},
	}})
	b.Await("first", api.Running)
	b.Await("broken", api.Failed)
	b.Check(b.Client.Drain(t.Context(), "c03-250", client.DrainOptions{}))

	_, err := chromedp.Call(b.ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: stopwatch})
	b.Check(err)
	for _, s := range []stop{
		{"map", "", []string{"of 10,000", "12 held", "1 reserved"}},
		{"tasks", "tasks", []string{"the newest 1,000"}},
		{"queues", "queues", []string{"research/vision"}},
		{"task", "task?id=too-big", []string{"10,000 hosts"}},
		{"services", "services", []string{"archive/0"}},
		{"lacking", "service?id=archive", []string{"0 of 2 replicas ready"}},
		{"service", "service?id=index", []string{"with 600 placed", "Part 1 of 2"}},
		{"host", "host?id=c02-250", []string{"first"}},
		{"timeline", "timeline", []string{"Part 1 of"}},
	} {
		b.tour("large", []stop{s})
		b.logCosts(s.name)
	}
	b.open("timeline?span=30m")
	b.awaitTrue(`document.querySelector(".attempt").ariaLabel.startsWith("broken")`)

	b.open("")
	b.Check(b.Client.Drain(t.Context(), "c40-250", client.DrainOptions{}))
	drained := time.Now()
	b.awaitTrue(`/1 drain/.test(document.querySelector(".block[data-key=c40]").textContent)`)
	t.Logf("the map showed a drain after %s", time.Since(drained).Round(time.Millisecond))
	b.logCosts("changed")

	b.do(chromedp.Click(chromedp.CSS(".block[data-key=c03]")))
	b.awaitPage("?cluster=c03&zone=ap-south", "250 hosts")
	b.checkTrue(`document.querySelectorAll("a.tile").length == 250 && document.querySelectorAll("a.tile.held").length == 12`)
	b.checkPage("large-cluster")
}
