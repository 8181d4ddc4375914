package dashboard_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/dashboard"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

func TestALivePageReportsAnOutageAndRecovers(t *testing.T) {
	s := newSite(t)
	page := s.watch("task?id=soon")
	page.until("page", "No such task")
	s.Submit(api.Task{ID: "soon", Command: forever})
	page.until("page", "soon waits")

	s.StopWorker()
	page.until("trouble", "none of its workers replies")
	s.StopServer()
	page.until("trouble", "NATS cannot be reached")
	late := site{s.Pool, s.Dashboard(dashboard.Config{})}
	late.expect("", http.StatusServiceUnavailable, "Pool default does not answer: NATS cannot be reached")

	s.StartServer()
	s.StartWorker()
	page.until("page", "soon waits")
	late.expect("tasks", 200, "soon")
}

func TestViewersShareOneQueryAndNoneIsMadeWithoutThem(t *testing.T) {
	s := newSite(t)
	s.Simulate(machine("h1", 2))
	nc, err := s.Login.Connect(bus.AsClient("spy"))
	s.Check(err)
	defer nc.Close()
	queries := make(chan *nats.Msg, 1<<16)
	_, err = nc.ChanSubscribe(bus.Pool(s.Name).Query("dashboard", "*"), queries)
	s.Check(err)
	asked := func(op string) (n int) {
		s.Check(nc.Flush())
		for len(queries) > 0 {
			if strings.HasSuffix((<-queries).Subject, "."+op) {
				n++
			}
		}
		return n
	}
	asked("")

	// A page of another kind counts the ticks.
	clock := s.watch("services")
	clock.until("pace", "")
	var viewers []live
	for i := range 30 {
		viewers = append(viewers, s.watch([]string{"", "?by=cpu", "host?id=h1"}[i%3]))
	}
	for _, v := range viewers {
		v.until("pace", "")
		if passed := v.until("pace", ""); slices.Contains(passed, "page") {
			t.Error("a page that is the same was sent again")
		}
	}
	if n := asked("hosts"); n == 0 || n >= len(viewers)/2 {
		t.Errorf("%d viewers made %d readings of the hosts", len(viewers), n)
	}
	for _, v := range viewers {
		v.Body.Close()
	}
	s.Eventually("the hosts are left unread for two ticks", func() bool {
		clock.until("pace", "")
		clock.until("pace", "")
		return asked("hosts") == 0
	})
}

func TestLivePagesAreBounded(t *testing.T) {
	s := newSite(t)
	first := s.watch("queues")
	open := 1
	for ; open < 1000 && s.watch("queues").StatusCode == http.StatusOK; open++ {
	}
	if open != 128 {
		t.Errorf("%d pages were live at once, want 128", open)
	}
	s.expect("queues", 200, "default")
	first.Body.Close()
	s.Eventually("there is room for another", func() bool { return s.watch("queues").StatusCode == http.StatusOK })
}
