package browser

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/chromedp"

	"github.com/billet-sched/billet/internal/daemon/httpd"
	"github.com/billet-sched/billet/internal/dashboard/webtest"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/tests/expect"
)

func TestASecuredPoolAsksForItsTokenAndKnowsItsNames(t *testing.T) {
	t.Parallel()
	b := newWindow(t)
	const token = "0123456789abcdef"
	secure := filepath.Join(t.TempDir(), "secure")
	tokenFile := filepath.Join(t.TempDir(), "token")
	_, err := setup.Create(secure, setup.Plan{
		Servers:        []string{"127.0.0.1"},
		Pools:          []string{api.DefaultPool},
		Administrators: []string{"admin"},
	}, nil)
	expect.NoError(t, err)
	b.Pool = webtest.Start(t, embedded.Config{Setup: secure}, scheduler.Config{Administrators: []string{"admin"}})
	b.Check(os.WriteFile(tokenFile, []byte(token+"\n"), 0o600))
	b.Agent(api.Host{ID: "h1", Capacity: size(2, 4, 0)})
	b.Submit(api.Task{ID: "private", Command: []string{"sh", "-c", "echo $WORD"}, Env: map[string]string{"WORD": "swordfish"}})
	b.Await("private", api.Succeeded)

	b.url = b.Listen(httpd.Config{})
	b.open("task?id=private", "went to h1", "it shows no output")
	b.checkTrue(`!document.documentElement.outerHTML.includes("swordfish")`)
	b.checkPage("withheld")

	guarded := b.Listen(httpd.Config{TokenFile: tokenFile, Names: []string{"billet.test"}})
	at := func(name string) string { return strings.Replace(guarded, "127.0.0.1", name, 1) }
	refused, err := chromedp.Run(b.ctx, chromedp.NavigateResponse(at("other.test")))
	b.Check(err)
	if refused.Status != http.StatusForbidden {
		t.Errorf("under a name that is not its own, the status is %d", refused.Status)
	}
	b.awaitText("add it with --http-host")

	b.url = at("billet.test")
	if asked := b.logIn(b.url+"task?id=private", "a-wrong-token-of-some-length", token); asked != 2 {
		t.Errorf("the browser asked for a password %d times, want once more after the wrong one", asked)
	}
	b.awaitPage("task?id=private", "swordfish")
	// The browser remembers the token for other pages and for their updates.
	b.failOnPageErrors()
	b.open("tasks", "private")
	b.Submit(api.Task{ID: "later", Command: forever})
	b.awaitText("later")
}

// logIn opens an address, answers the browser's prompts with some passwords in turn, and counts the prompts.
func (b tab) logIn(address string, passwords ...string) (asked int) {
	_, err := chromedp.Call(b.ctx, fetch.Enable, fetch.EnableParams{HandleAuthRequests: new(true)})
	b.Check(err)
	ctx, stop := context.WithCancel(b.ctx)
	requests := chromedp.Events(ctx, fetch.RequestPaused)
	prompts := chromedp.Events(ctx, fetch.AuthRequired)
	var answering sync.WaitGroup
	answering.Go(func() {
		for request, err := range requests {
			if err == nil {
				_, err = chromedp.Call(ctx, fetch.ContinueRequest, fetch.ContinueRequestParams{RequestID: request.RequestID})
			}
			if err != nil {
				return
			}
		}
	})
	answering.Go(func() {
		for prompt, err := range prompts {
			if err == nil {
				answer := &fetch.AuthChallengeResponse{Response: "CancelAuth"}
				asked++
				if asked <= len(passwords) {
					answer = &fetch.AuthChallengeResponse{Response: "ProvideCredentials", Username: "ann", Password: passwords[asked-1]}
				}
				_, err = chromedp.Call(ctx, fetch.ContinueWithAuth, fetch.ContinueWithAuthParams{
					RequestID:             prompt.RequestID,
					AuthChallengeResponse: answer,
				})
			}
			if err != nil {
				return
			}
		}
	})
	err = chromedp.Do(b.ctx, chromedp.Navigate(address))
	stop()
	answering.Wait()
	b.Check(err)
	_, err = chromedp.Call(b.ctx, fetch.Disable, cdp.Empty{})
	b.Check(err)
	return asked
}
