package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

const (
	hostsPerPage = 30
	// maxLanes and maxBars bound one host's row. What does not fit is counted.
	maxLanes, maxBars = 16, 100
	laneHeight        = 20
	// fittedStarts is how many of the latest starts the default span covers.
	fittedStarts = 200
	// minWidth keeps the shortest task visible.
	minWidth = 0.004
	ticks    = 6
)

// Every span divides into round ticks. A viewer chooses one of spans. By default, the shortest
// of fits is used that covers the latest starts.
var (
	spans = []string{"12s", "1m", "6m", "30m", "2h", "6h", "24h"}
	fits  = []string{"12s", "30s", "1m", "2m", "3m", "6m", "12m", "30m", "1h", "2h", "3h", "6h", "12h", "24h"}
)

func duration(span string) time.Duration {
	d, _ := time.ParseDuration(span) // Only "" fails, and gives zero.
	return d
}

// bar is one attempt.
type bar struct {
	Task, host string
	Attempt    int
	// State is the task's, or "retried" for an attempt that did not end it.
	State     string
	Exclusive bool
	start     time.Time
	end       *time.Time

	Left, Width float64
	Top         int
}

func (b bar) Label() string {
	label := fmt.Sprintf("%s: %s, %s", b.Task, b.State, ranFor(&b.start, b.end))
	if b.Attempt > 1 || b.State == "retried" {
		label += fmt.Sprintf(", attempt %d", b.Attempt)
	}
	if b.Exclusive {
		label += ", holds its host"
	}
	return label
}

// Sign shows the bar's state as a symbol, for those who cannot tell its colour.
func (b bar) Sign() string {
	sign := map[string]string{"succeeded": "✓ ", "failed": "✕ ", "lost": "? ", "cancelled": "– ", "retried": "↻ "}[b.State]
	if b.Exclusive {
		sign += "◆ "
	}
	return sign
}

// barsOf returns the attempts that started, on one host if that is given.
func barsOf(tasks []api.TaskStatus, host string) (bars []bar) {
	for _, t := range tasks {
		for _, a := range attemptsOf(t) {
			if a.Started != nil && (host == "" || a.Host == host) {
				bars = append(bars, bar{
					Task:      t.ID,
					host:      a.Host,
					Attempt:   a.Number,
					State:     a.State,
					Exclusive: t.Exclusivity != api.Shared,
					start:     *a.Started,
					end:       a.Ended,
				})
			}
		}
	}
	slices.SortFunc(bars, func(a, b bar) int { return cmp.Or(a.start.Compare(b.start), cmp.Compare(a.Task, b.Task)) })
	return bars
}

type timeline struct {
	Ticks []mark
	Rows  []*row
}

type mark struct {
	At    float64
	Label string
}

type row struct {
	Host   string
	Bars   []bar
	Hidden int
	// free is where each lane's last bar ends.
	free []float64
}

func (r *row) Height() int { return len(r.free) * laneHeight }

// rank orders rows that do not fit one page: failures, then running work, then the rest.
func (r *row) rank() int {
	rank := 2
	for _, b := range r.Bars {
		switch b.State {
		case string(api.Failed), string(api.Lost), "retried":
			return 0
		case string(api.Running):
			rank = 1
		}
	}
	return rank
}

// newTimeline lays out bars that are in order of their starts. A span of zero is fitted to them.
func newTimeline(bars []bar, span time.Duration) (t timeline) {
	now := time.Now()
	if span == 0 && len(bars) > 0 {
		needed := now.Sub(bars[max(0, len(bars)-fittedStarts)].start)
		for _, fit := range fits {
			span = duration(fit)
			if span >= needed {
				break
			}
		}
	}
	for i := range ticks {
		t.Ticks = append(t.Ticks, mark{float64(i) / ticks, "−" + api.Duration(span/ticks*time.Duration(ticks-i)).String()})
	}
	place := func(at time.Time) float64 { return min(max(0, 1-float64(now.Sub(at))/float64(span)), 1) }
	byHost := map[string][]bar{}
	for _, b := range bars {
		if right := place(*cmp.Or(b.end, &now)); right > 0 {
			b.Left = min(place(b.start), 1-minWidth)
			b.Width = max(right-b.Left, minWidth)
			byHost[b.host] = append(byHost[b.host], b)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		t.Rows = append(t.Rows, newRow(host, byHost[host]))
	}
	return t
}

// newRow puts each bar in the first lane that is free. Of too many, the oldest that have ended are left out.
func newRow(host string, bars []bar) *row {
	r := &row{Host: host}
	excess := len(bars) - maxBars
	for _, b := range bars {
		// A bar may overlap what minWidth added to the one before it, so that consecutive tasks share a lane.
		lane := slices.IndexFunc(r.free, func(end float64) bool { return end <= b.Left+minWidth*3/4 })
		if r.Hidden < excess && b.end != nil || lane < 0 && len(r.free) == maxLanes {
			r.Hidden++
			continue
		}
		if lane < 0 {
			lane = len(r.free)
			r.free = append(r.free, 0)
		}
		b.Top = lane * laneHeight
		r.free[lane] = b.Left + b.Width
		r.Bars = append(r.Bars, b)
	}
	return r
}

// recentTasks returns the newest tasks that match, and whether there may be more. If there are
// too many, it asks for each state in turn, since pending tasks would otherwise hide all that have run.
func (p *pool) recentTasks(filter client.TaskFilter) (tasks []api.TaskStatus, cut bool, _ error) {
	newest, err := p.tasks(filter, maxTasks)
	if err != nil || len(newest) < maxTasks {
		return newest, false, err
	}
	seen := map[string]bool{}
	for _, filter.State = range []api.TaskState{api.Succeeded, api.Failed, api.Cancelled, api.Lost, api.Running} {
		some, err := p.tasks(filter, maxTasks)
		if err != nil {
			return nil, false, err
		}
		cut = cut || len(some) == maxTasks
		for _, t := range some {
			// The queries ran at different moments, so a task may be in two.
			if !seen[t.ID] {
				tasks = append(tasks, t)
				seen[t.ID] = true
			}
		}
	}
	return tasks, cut, nil
}

type timelineView struct {
	*request
	Timeline timeline
	Spans    []option
	Hosts    int
	Cut      bool
	Limit    int
	Pager    pager
}

func timelinePage(v *request) (any, error) {
	span, options, err := v.choose("span", "fit", spans)
	if err != nil {
		return nil, err
	}
	tasks, cut, err := v.recentTasks(v.taskFilter())
	if err != nil {
		return nil, err
	}
	page := &timelineView{
		request:  v,
		Spans:    options,
		Cut:      cut,
		Limit:    maxTasks,
		Timeline: newTimeline(barsOf(tasks, v.Get("host")), duration(span)),
	}
	page.Hosts = len(page.Timeline.Rows)
	if page.Hosts > hostsPerPage {
		slices.SortStableFunc(page.Timeline.Rows, func(a, b *row) int { return a.rank() - b.rank() })
	}
	page.Timeline.Rows, page.Pager, err = paginate(v, page.Timeline.Rows, hostsPerPage)
	return page, err
}
