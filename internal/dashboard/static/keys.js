// The keyboard, and the label that follows the pointer or the focus.

const byId = (id) => document.getElementById(id);
const tip = byId("tip");
const directions = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// A grid names its items with a selector in data-grid.
const itemsOf = (grid) => [...grid.querySelectorAll(grid.dataset.grid)];

// Left and right go in reading order. Up and down go to the nearest item on that side.
function neighbour(items, from, [across, down]) {
  if (across) return items[items.indexOf(from) + across];
  const here = from.getBoundingClientRect();
  let best;
  let least = Infinity;
  for (const item of items) {
    const there = item.getBoundingClientRect();
    const gap = down > 0 ? there.top - here.bottom : here.top - there.bottom;
    const aside = Math.max(0, there.left - here.right, here.left - there.right);
    const distance = gap + 2 * aside + Math.abs(there.left - here.left) / 100;
    if (gap > -1 && distance < least) [best, least] = [item, distance];
  }
  return best;
}

function move(from, key) {
  const grid = from.closest("[data-grid]");
  if (!grid || !from.matches(grid.dataset.grid)) return false;
  const items = itemsOf(grid);
  if (key === "Home" || key === "End") items.at(key === "Home" ? 0 : -1).focus();
  else if (key in directions) neighbour(items, from, directions[key])?.focus();
  else return false;
  return true;
}

const shortcuts = {
  "/": () => byId("find").focus(),
  "?": () => byId("keys").togglePopover(),
  p: () => byId("live").click(),
  t: () => byId("theme").click(),
  j: () => [...document.querySelectorAll("[data-grid]")].flatMap(itemsOf)[0]?.focus(),
};
document.querySelectorAll(".tabs a").forEach((tab, i) => (shortcuts[i + 1] = () => tab.click()));

addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") {
    label(null);
    document.querySelector("details[open]")?.removeAttribute("open");
    if (target.matches("input")) target.blur();
  } else if (!target.matches("input") && (move(target, key) || key in shortcuts)) {
    event.preventDefault();
    shortcuts[key]?.();
  }
});

let labelled;

function label(target) {
  labelled = target?.isConnected ? target.closest("main a[aria-label], main [role=img]") : null;
  tip.hidden = !labelled;
  if (!labelled) return;
  tip.textContent = labelled.getAttribute("aria-label");
  const box = labelled.getBoundingClientRect();
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  tip.style.left = `${Math.max(8, Math.min(box.left, room))}px`;
  tip.style.top = `${box.top > tip.offsetHeight + 12 ? box.top - tip.offsetHeight - 6 : box.bottom + 6}px`;
}

addEventListener("pointerover", (event) => label(event.target));
addEventListener("focusin", (event) => label(event.target));
addEventListener("focusout", () => label(null));
addEventListener("scroll", () => label(labelled));
addEventListener("updated", () => label(labelled));
