package browser

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
)

func TestUpdatesKeepFocusSelectionScrollAndTyping(t *testing.T) {
	t.Parallel()
	b := newTab(t, scheduler.Config{})
	b.Submit(api.Task{ID: "job", Count: 80, Command: forever})
	b.open("tasks?state=pending", "job.79")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=owner]"), "half"))
	top := value[float64](b, `
		window.row = (id) => document.querySelector("tr[data-key='" + id + "']");
		window.focused = row("job.20").querySelector("a");
		focused.focus();
		getSelection().selectAllChildren(row("job.21").cells[5]);
		window.chosen = String(getSelection());
		row("job.20").getBoundingClientRect().top`)
	undisturbed := func() {
		t.Helper()
		b.checkTrue(`document.activeElement == focused && chosen.endsWith("ago") && String(getSelection()) == chosen`)
		b.checkTrue(`scrollY > 0 && Math.abs(row("job.20").getBoundingClientRect().top - %s) < 2`, top)
		b.checkTrue(`document.querySelector("[name=owner]").value == "half"`)
	}
	b.Submit(api.Task{ID: "late", Count: 5, Command: forever})
	b.awaitText("late.4")
	undisturbed()

	// A row that leaves the list stays for as long as it has the focus.
	b.Check(b.Client.Cancel(t.Context(), "job.20", "job.70"))
	b.awaitTrue(`!row("job.70") && row("job.20").matches(".gone")`)
	undisturbed()
	b.press(kb.ArrowDown)
	b.awaitTrue(`!row("job.20") && document.activeElement.textContent == "job.19"`)

	b.StopWorker()
	b.awaitText("Pool default does not answer", "job.19")
	b.checkPage("outage")
	b.StartWorker()
	b.awaitTrue(`trouble.hidden && document.activeElement.textContent == "job.19"`)
}

func TestOutputIsFollowedUnlessItIsBeingRead(t *testing.T) {
	t.Parallel()
	b := newTab(t, scheduler.Config{})
	feed := filepath.Join(t.TempDir(), "feed")
	file, err := os.Create(feed)
	b.Check(err)
	defer file.Close()
	say := func(text string) {
		_, err := file.WriteString(text + "\n")
		b.Check(err)
	}
	b.Submit(api.Task{ID: "chatty", Command: []string{"sh", "-c", `seq 990; exec tail -f "$0"`, feed}})
	b.open("task?id=chatty", "chatty waits")
	b.Agent(api.Host{ID: "h1", Capacity: size(2, 4, 0)})
	b.awaitText("chatty went to h1", "989 990")
	say("followed")
	b.awaitTrue(`(window.log = document.querySelector(".log")).textContent.includes("followed")`)
	b.checkTrue(`log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2`)

	value[int](b, `log.scrollTop = 100`)
	say("unfollowed")
	b.awaitText("unfollowed")
	say("1\n2\n3\n4\n5\n6\n7\n8\n9\noverflowed")
	b.awaitText("the last 1,000 lines")
	b.checkTrue(`log.scrollTop == 100 && log.firstChild.textContent == "1\n"`)
	value[int](b, `log.scrollTop = log.scrollHeight`)
	b.awaitText("overflowed")
}

func TestKeyboardAndThemes(t *testing.T) {
	t.Parallel()
	b := newTab(t, scheduler.Config{}, api.DefaultPool, "lab")
	b.Beside("lab")
	b.Simulate(append(rack("z", "a", "a", 120, size(4, 8, 0)), rack("z", "b", "b", 120, size(4, 8, 0))...)...)
	b.Submit(api.Task{ID: "job", Require: on("b-002"), Command: forever})
	b.Await("job", api.Running)
	b.open("", "240 hosts")

	b.press(kb.Tab)
	b.checkTrue(`document.activeElement.textContent == "Skip to the page"`)
	b.press("j", kb.ArrowRight, kb.ArrowDown)
	b.checkTrue(`(e => e.dataset.key > "a-010" && e.offsetLeft == document.querySelector("[data-key=a-002]").offsetLeft)(document.activeElement)`)
	// Tab passes over the rest of a cluster.
	b.press(kb.ArrowUp, kb.Tab, kb.ArrowRight)
	b.awaitTrue(`!tip.hidden && tip.textContent == "b-002: 25%%, 1 task"`)
	b.checkPage("keyboard")
	b.press(kb.Enter)
	b.awaitPage("host?id=b-002", "job")
	b.press("2")
	b.awaitPage("timeline", "b-002")
	b.press("j", kb.Enter)
	b.awaitPage("task?id=job")
	// Shortcuts are letters in a field.
	b.press("/", "a-001", kb.Enter)
	b.awaitPage("host?id=a-001")
	b.press("?")
	b.awaitText("Pause or resume updates")
	b.press(kb.Escape, "3")
	b.awaitPage("tasks")

	b.press("p")
	b.awaitText("Paused")
	b.Submit(api.Task{ID: "meanwhile", Command: forever})
	other := newWindow(t)
	other.Pool = b.Pool
	other.url = b.url
	other.open("tasks", "meanwhile")
	b.Submit(api.Task{ID: "later", Command: forever})
	other.awaitText("later")
	b.checkTrue(`!main.innerText.includes("meanwhile")`)
	b.press("p")
	b.awaitText("meanwhile")

	const dark = `(c => Math.max(...c.match(/\d+/g)) < 64)(getComputedStyle(document.body).backgroundColor)`
	b.checkTrue("!" + dark)
	b.setColorScheme("dark")
	b.checkTrue(dark)
	b.press("t")
	b.checkTrue("!" + dark)

	b.do(chromedp.Focus(chromedp.CSS(".pools summary")))
	b.press(kb.Enter, kb.Tab, kb.Tab, kb.Enter)
	b.awaitPage("pools/lab/tasks", "pool lab", "No tasks yet")
	b.checkTrue("!" + dark)
}
