// Package browser drives the dashboard in headless Chromium, against live pools. Where
// BILLET_SCREENSHOTS names a directory, it saves each page there, light and dark.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/daemon/httpd"
	"github.com/billet-sched/billet/internal/dashboard/webtest"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/tests/need"
)

// stopChromium does nothing unless a test has started it.
var stopChromium = func() {}

func TestMain(m *testing.M) {
	supervisor.Main()
	defer func() { stopChromium() }()
	m.Run()
}

// chromium is one browser for all tests. Names under .test lead to loopback, and no others resolve.
var chromium struct {
	sync.Once
	ctx context.Context
	err error
}

func startChromium(path string) {
	// The defaults turn off background networking, and the sandbox only for root.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(webtest.Timeout), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	chromium.ctx, _ = chromedp.NewContext(ctx)
	chromium.err = chromedp.Do(chromium.ctx)
	stopChromium = stop
}

// tab is a window of its own on a pool's dashboard.
type tab struct {
	*webtest.Pool
	ctx context.Context
	url string
}

// newTab starts a pool without authentication, and watches the tab.
func newTab(t *testing.T, cfg scheduler.Config, pools ...string) tab {
	b := newWindow(t)
	b.Pool = webtest.Start(t, embedded.Config{}, cfg)
	b.url = b.Listen(httpd.Config{}, pools...)
	b.failOnPageErrors()
	return b
}

// newWindow shares no storage and no passwords with another.
func newWindow(t *testing.T) tab {
	path := need.Tool(t, "chromium", "chromium-browser", "google-chrome")
	chromium.Do(func() { startChromium(path) })
	if chromium.err != nil {
		t.Fatal(chromium.err)
	}
	ctx, closeWindow := chromedp.NewContext(chromium.ctx, chromedp.WithNewBrowserContext())
	t.Cleanup(closeWindow)
	return tab{ctx: ctx}
}

// failOnPageErrors makes a request to another origin, or anything in the console, fail the test.
func (b tab) failOnPageErrors() {
	t := b.T
	b.resize(1280, 800)
	b.setColorScheme("light")
	ctx, stop := context.WithCancel(b.ctx)
	var listeners sync.WaitGroup
	t.Cleanup(func() {
		stop()
		listeners.Wait()
	})
	messages := chromedp.Console(ctx)
	requests := chromedp.Events(ctx, network.RequestWillBeSent)
	listeners.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			t.Errorf("the console says %s, at %s", message, message.URL)
		}
	})
	listeners.Go(func() {
		for sent, err := range requests {
			if err != nil {
				return
			}
			if !strings.HasPrefix(sent.Request.URL, b.url) {
				t.Errorf("the page asked for %s", sent.Request.URL)
			}
		}
	})
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.T.Helper()
	b.Check(chromedp.Do(b.ctx, actions...))
}

func (b tab) resize(width, height int64) { b.do(chromedp.EmulateViewport(width, height)) }

func (b tab) setColorScheme(scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	b.Check(err)
}

// open returns once the page is live and shows some texts.
func (b tab) open(path string, texts ...string) {
	b.T.Helper()
	b.do(chromedp.Navigate(b.url + path))
	b.awaitPage(path, texts...)
}

// awaitPage is open for a page that the browser is already on its way to.
func (b tab) awaitPage(path string, texts ...string) {
	b.T.Helper()
	b.awaitTrue(`location.href == %s && live.dataset.state == "live"`, b.url+path)
	b.awaitText(texts...)
}

func (b tab) awaitText(texts ...string) {
	b.T.Helper()
	for _, text := range texts {
		b.awaitTrue(`document.body.innerText.replace(/\s+/g, " ").includes(%s)`, text)
	}
}

// press sends each character with its key. chromedp would send it apart, and so type it even where a page has taken the key.
func (b tab) press(keys ...string) {
	b.T.Helper()
	for _, key := range strings.Join(keys, "") {
		events := kb.Encode(key)
		down := events[0]
		up := events[len(events)-1]
		down.Text = events[1].Text
		for _, event := range []*input.DispatchKeyEventParams{down, up} {
			_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, *event)
			b.Check(err)
		}
	}
}

// script puts values into JavaScript, one for each %s.
func script(format string, values []any) string {
	literals := make([]any, len(values))
	for i, value := range values {
		literals[i], _ = json.Marshal(value) // Tests pass only strings and numbers.
	}
	return fmt.Sprintf(format, literals...)
}

func value[T any](b tab, format string, values ...any) T {
	b.T.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script(format, values)))
	b.Check(err)
	return result
}

// checkTrue fails the test unless an expression is true now.
func (b tab) checkTrue(format string, values ...any) {
	b.T.Helper()
	expression := script(format, values)
	met, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
	b.Check(err)
	if !met {
		b.T.Errorf("at %s, this is false: %s", value[string](b, "location.href"), expression)
	}
}

// awaitTrue takes an error as false, since the page may be changing for another.
func (b tab) awaitTrue(format string, values ...any) {
	b.T.Helper()
	expression := script(format, values)
	met := false
	defer func() {
		if !met {
			b.T.Log(value[string](b, `location.href + "\n" + document.body.innerText.slice(0, 3000)`))
		}
	}()
	b.Eventually(expression, func() bool {
		met, _ = chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		return met
	})
}

// checkPage checks what every page must hold, and saves its pictures if they are wanted.
func (b tab) checkPage(name string) {
	b.T.Helper()
	b.checkTrue(`document.documentElement.scrollWidth <= innerWidth`)
	b.checkTrue(`document.querySelectorAll("h1").length == 1`)
	b.checkTrue(`[...document.querySelectorAll("a, button, input:not([type=hidden])")].every(e => e.textContent.trim() || e.ariaLabel)`)
	b.checkTrue(`document.querySelectorAll("*").length < 6000`)
	dir := os.Getenv("BILLET_SCREENSHOTS")
	if dir == "" {
		return
	}
	// In a window as tall as the page, nothing sticky lies across its middle.
	window := value[[]int64](b, `[innerWidth, innerHeight, document.documentElement.scrollHeight]`)
	b.resize(window[0], window[2])
	defer b.resize(window[0], window[1])
	for _, scheme := range []string{"dark", "light"} {
		b.setColorScheme(scheme)
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		b.Check(err)
		b.Check(os.WriteFile(filepath.Join(dir, name+"-"+scheme+".png"), picture, 0o644))
	}
}
