package browser

import (
	"net/url"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
)

// stop is a page, and what it must show.
type stop struct {
	name, path string
	texts      []string
}

func (b tab) tour(scene string, stops []stop) {
	b.T.Helper()
	for _, s := range stops {
		b.open(s.path, s.texts...)
		b.checkPage(scene + "-" + s.name)
	}
}

func TestEveryPageEmptyAndBusy(t *testing.T) {
	t.Parallel()
	b := newTab(t, scheduler.Config{ReserveAfter: 500 * time.Millisecond})
	b.tour("empty", []stop{
		{"timeline", "timeline", []string{"Nothing has run"}},
		{"tasks", "tasks", []string{"No tasks yet"}},
		{"queues", "queues", []string{"This pool has one queue"}},
		{"services", "services", []string{"No services yet"}},
		{"map", "", []string{"No host has joined yet"}},
	})
	b.fillPool()
	// The map has not been loaded again.
	b.awaitText("eu-north", "held by bench-sort", "held by context nightly", "reserved for finetune", "draining")
	b.tour("busy", []stop{
		{"host", "host?id=gpu-1", []string{"reserved for task finetune", "name=gpu-1", "pretrain."}},
		{"draining", "host?id=build-7", []string{"This host is draining", "ci-4144"}},
		{"store", "host?id=store-1", []string{"db/0"}},
		{"tasks", "tasks", []string{"migrate", "exit 1"}},
		{"queues", "queues", []string{"research/vision", "borrowing", "waits under its guarantee"}},
		{"waiting", "task?id=finetune", []string{"Why it waits", "In the way: pretrain."}},
		{"hopeless", "task?id=too-big", []string{"Waiting will not help"}},
		{"array", "task?id=pretrain", []string{"running 5"}},
		{"task", "task?id=migrate", []string{"migrate went to store-", "exited with code 3", "building indexes"}},
		{"services", "services", []string{"→ store-4", "archive/0 replica × 2"}},
		{"service", "service?id=db", []string{"db has 12 of 12 replicas ready", "as is 1 more", "→ store-4", "on each of 4 hosts"}},
		{"timeline", "timeline", []string{"build-1", "bench-sort"}},
		{"map", "", []string{"hosts up 20 of 21"}},
	})
	b.checkTrue(`document.querySelector(".card[data-key=bench-3]").matches(".l0") && document.querySelector(".card[data-key=bench-1]").matches(".l5.held")`)
	b.checkTrue(`[...document.querySelectorAll(".card .meters small")].filter(e => e.textContent == "memory" && e.scrollWidth <= e.clientWidth).length == 21`)
	b.resize(390, 800)
	b.tour("phone", []stop{{"map", "", nil}, {"task", "task?id=finetune", nil}, {"queues", "queues", nil}})
}

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	b := newTab(t, scheduler.Config{})
	const markup = `<img/src=/missing.png>"'</pre><script>window.ran=1</script>`
	const place = `<u>"'&amp;<script>window.ran=1`
	id := `../` + markup + `?a=1&b#%2F+日本`
	owner := `<u"'&amp;`
	b.Agent(api.Host{
		ID:       "h1",
		Zone:     place,
		Cluster:  place,
		Tags:     []string{markup},
		Labels:   map[string]string{"note": markup},
		Capacity: size(2, 4, 0),
	})
	b.submit(owner, api.Document{Tasks: []api.Task{{
		ID: id, Context: markup, Exclusivity: api.Exclusive,
		Command: []string{
			"sh",
			"-c",
			`printf '%s\n\033[2J\377\342\200\256end\n\nevent: page\ndata: <b>\n' "$0"; exec sleep 600`,
			markup,
		},
	}}})
	b.Await(id, api.Running)
	plain := func(name string) {
		t.Helper()
		b.checkTrue(`!window.ran && !document.querySelector("main img, main script, main u")`)
		b.checkPage("hostile-" + name)
	}
	for _, s := range []stop{
		{"map", "", []string{place, markup}},
		{"host", "host?id=h1", []string{"note=" + markup}},
		{"timeline", "timeline", nil},
		{"tasks", "tasks", []string{id, owner}},
	} {
		b.open(s.path, s.texts...)
		plain(s.name)
	}
	b.do(chromedp.Click(chromedp.CSS("tbody a")))
	b.awaitTrue(`new URL(location).searchParams.get("id") == %s`, id)
	b.awaitTrue(`document.querySelector(".log").textContent == %s`, markup+"\n"+`\x1b[2J\xff\u202eend`+"\n\nevent: page\ndata: <b>\n")
	plain("task")
	b.open("tasks?q="+url.QueryEscape(markup), id)
	b.checkTrue(`document.querySelector("main [name=q]").value == %s`, markup)
}
