// Keeps the page up to date. The server sends all of <main>, and only what differs is
// changed, so that focus, selection, scroll and half-typed text stay as they are.

const main = document.getElementById("main");
const button = document.getElementById("live");
const trouble = document.getElementById("trouble");
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const retryMilliseconds = 2000;

let source, retry, latest;
let paused = false;
// deferred is set while a change is held back, because it would disturb a selection, the focus or scrolling.
let deferred = false;
// range is the selected text during an update, if there is any.
let range;

const selected = (node) => range?.intersectsNode(node) ?? false;
const inUse = (node) => node.contains(document.activeElement) || selected(node);
const atEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 8;
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (selected(old)) deferred = true;
    else old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // Output that is being read further up must not slide away.
  if (old.matches(".log") && !atEnd(old) && keyOf(old.firstChild) !== keyOf(fresh.firstChild)) deferred = true;
  else patchChildren(old, fresh);
}

// Children are paired by name and data-key, and in order among equals.
function patchChildren(parent, fresh) {
  const spare = Map.groupBy(parent.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  const kept = new Set();
  for (const node of [...spare.values()].flat()) {
    if (inUse(node)) {
      deferred = true;
      kept.add(node);
      node.classList?.add("gone");
    } else {
      node.remove();
    }
  }
  let next = parent.firstChild;
  for (const [old, node] of pairs) {
    while (kept.has(next)) next = next.nextSibling;
    // Moving a node takes its focus away, so the others move around one that is in use.
    if (old && (old === next || inUse(old))) next = old.nextSibling;
    else parent.insertBefore(old ?? node, next);
    if (old) patch(old, node);
  }
}

function localiseTimes(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = clock.format(new Date(time.dateTime));
}

function followOutput() {
  const log = main.querySelector(".log");
  if (log) log.scrollTop = log.scrollHeight;
}

function show(html) {
  const fresh = document.createElement("template");
  fresh.innerHTML = latest = html;
  localiseTimes(fresh.content);
  const selection = getSelection();
  range = selection.isCollapsed ? undefined : selection.getRangeAt(0);
  const log = main.querySelector(".log");
  const following = !log || (atEnd(log) && !selected(log));
  deferred = false;
  patchChildren(main, fresh.content);
  if (following) followOutput();
  dispatchEvent(new Event("updated"));
}

function report(problem) {
  if (trouble.textContent !== problem) trouble.textContent = problem;
  trouble.hidden = !problem;
}

function indicate(state, words) {
  button.dataset.state = state;
  if (button.textContent !== words) button.textContent = words;
}

// A page that is hidden or paused has no connection, so the server reads nothing for it.
function connect() {
  source?.close();
  clearTimeout(retry);
  if (paused) indicate("paused", "Paused");
  if (paused || document.hidden) return;
  source = new EventSource(location.href);
  source.addEventListener("page", ({ data }) => {
    report("");
    show(data);
  });
  source.addEventListener("trouble", ({ data }) => report(data));
  source.addEventListener("pace", ({ data }) => {
    if (!trouble.hidden) indicate("lost", "Retrying");
    else indicate("live", data > 2 ? `Live, every ${data} s` : "Live");
  });
  source.addEventListener("error", () => {
    // The browser would give up for good on a refusal, such as a proxy's during a restart.
    source.close();
    indicate("lost", "Retrying");
    report("The dashboard's server has stopped sending updates. It may be restarting, or have too many live pages.");
    retry = setTimeout(connect, retryMilliseconds);
  });
}

button.addEventListener("click", () => {
  paused = !paused;
  connect();
});
document.addEventListener("visibilitychange", connect);
// Leaving for another page breaks the stream, which is not an error.
addEventListener("pagehide", () => source?.close());
// The server sends nothing while the page is the same, so what was held back is tried again here.
setInterval(() => deferred && !paused && show(latest), 1000);

localiseTimes(main);
followOutput();
connect();
