package bench

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// maxReports keeps a message within protocol.MaxControlBytes.
const maxReports = 1000

// outbox is a simulated agent's reports. As in a real one, a single request is in
// flight, and what comes meanwhile shares the next.
type outbox struct {
	reports []protocol.Report
	// sent of the reports are in the request, which is made again when it is due.
	sent    int
	due     time.Time
	timeout link.ReportTimeout
	// requests tells a late acknowledgement from the one that is awaited.
	requests int
	reply    string
}

func (sim *agents) report(a *agent, reports []protocol.Report) error {
	a.reports = append(a.reports, reports...)
	if len(a.reports) == 0 || a.sent > 0 && time.Now().Before(a.due) {
		return nil
	}
	a.requests++
	a.sent = min(len(a.reports), maxReports)
	a.due = time.Now().Add(a.timeout.Sending(time.Now()))
	a.reply = sim.inbox + strconv.Itoa(a.index) + "." + strconv.Itoa(a.requests)
	return sim.nc.PublishRequest(sim.harness.pool.Report(a.id), a.reply,
		codec.MustMarshal(protocol.Reports{Version: protocol.Version, Reports: a.reports[:a.sent]}))
}

// acknowledged takes the reply to a report or a heartbeat. What was refused is left to time out.
func (sim *agents) acknowledged(reply *nats.Msg) error {
	index, _, _ := strings.Cut(strings.TrimPrefix(reply.Subject, sim.inbox), ".")
	i, err := strconv.Atoi(index)
	if err != nil || sim.list[i].reply != reply.Subject {
		return nil //nolint:nilerr // It is a heartbeat's, which only renews the leases of replicas.
	}
	if _, refusal := transport.Acknowledgement(reply); refusal != nil {
		return nil //nolint:nilerr // It is sent again.
	}
	a := sim.list[i]
	a.timeout.Acknowledged(time.Now())
	a.reports = a.reports[a.sent:]
	a.sent = 0
	a.reply = ""
	return sim.report(a, nil)
}
