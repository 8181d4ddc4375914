package dashboard

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	// maxStreams bounds the pages that are live at once. One more is refused, and its browser tries again.
	maxStreams = 128
	// tick is how often a live page is rendered again.
	tick = time.Second
	// writeTimeout drops a viewer who has stopped reading.
	writeTimeout = 30 * time.Second
)

// stream sends three kinds of event: "page" with new contents, "trouble" with why there
// are none, and "pace" with the seconds between queries, which also keeps proxies awake.
func (p *pool) stream(w http.ResponseWriter, r *http.Request, v *request) {
	select {
	case p.streams <- struct{}{}:
		defer func() { <-p.streams }()
	default:
		http.Error(w, fmt.Sprintf("%d pages are live already", maxStreams), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no")
	body := compress(w, r)
	control := http.NewResponseController(w)
	defer body.Close()
	for last := (rendering{}); ; {
		shown := v.render()
		if control.SetWriteDeadline(time.Now().Add(writeTimeout)) != nil {
			return
		}
		switch {
		case shown == last:
		case shown.Error != "":
			sendEvent(body, "trouble", shown.Error)
		default:
			sendEvent(body, "page", string(shown.Main))
		}
		last = shown
		sendEvent(body, "pace", fmt.Sprintf("%.0f", p.budget.period().Seconds()))
		if body.Flush() != nil || control.Flush() != nil {
			return
		}
		select {
		case <-time.After(tick):
		case <-r.Context().Done():
			return
		case <-p.ctx.Done():
			return
		}
	}
}

// sendEvent needs data without carriage returns, which is what visible leaves.
func sendEvent(w io.Writer, name, data string) {
	_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", name, strings.ReplaceAll(data, "\n", "\ndata: ")) // The flush reports a failure.
}
