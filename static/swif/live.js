// Keeps the parts of a page that are marked data-live up to date, without disturbing someone who is using them.
const poller = document.getElementById("poller");
const stale = document.getElementById("stale");
const FOCUSABLE = "a, button, input, select, summary, [tabindex]";
const shown = new Map();
const kept = new Map();

let askedAt = 0;
let lastCost = 0;
let restUntil = 0;

poller.addEventListener("htmx:beforeRequest", (event) => {
  askedAt = performance.now();
  if (document.hidden || askedAt < restUntil || !document.querySelector("[data-live]")) event.preventDefault();
});
poller.addEventListener("htmx:afterRequest", (event) => {
  stale.hidden = event.detail.successful;
  // It has been deleted, or is no longer ours to see, and the page will say which.
  if ([403, 404].includes(event.detail.xhr.status)) location.reload();
  // A page that costs the server much is asked for less often. A single slow reply may be a stall of either machine.
  const cost = performance.now() - askedAt;
  restUntil = performance.now() + Math.min(4 * Math.min(cost, lastCost), 30000);
  lastCost = cost;
});

document.addEventListener("htmx:oobBeforeSwap", (event) => {
  const { target, fragment } = event.detail;
  const text = (fragment.firstElementChild ?? fragment).outerHTML;
  const selecting = !getSelection().isCollapsed && getSelection().containsNode(target, true);
  // The mouse makes the whole region active, but the space bar only the control that it presses.
  const pressing = target.matches(":active") || target.querySelector(":active");
  // When a question is closed, the focus has to find the very button that opened it.
  const inUse = selecting || pressing || document.querySelector("dialog[open], form.htmx-request");
  if (!("live" in target.dataset) || text === shown.get(target.id) || inUse) {
    event.detail.shouldSwap = false;
    return;
  }
  shown.set(target.id, text);
  kept.set(target.id, remember(target));
});

document.addEventListener("htmx:oobAfterSwap", () => {
  for (const [id, state] of kept) restore(document.getElementById(id), state);
  kept.clear();
  document.dispatchEvent(new Event("swif:refreshed"));
});

const all = (region, selector) => [...region.querySelectorAll(selector)];
const signature = (element) => element.id || `${element.getAttribute("href")} ${element.name} ${element.value}`;

function remember(region) {
  const focused = region.contains(document.activeElement) && signature(document.activeElement);
  return {
    ticked: all(region, "input[id]:checked").map((box) => box.id),
    opened: all(region, "details[id][open]").map((details) => details.id),
    scrolled: all(region, ".scroll").map((box) => [box.scrollLeft, box.scrollTop]),
    focused,
    among: all(region, FOCUSABLE).filter((each) => signature(each) === focused).indexOf(document.activeElement),
  };
}

function restore(region, { ticked, opened, scrolled, focused, among }) {
  all(region, "input[id]").forEach((box) => (box.checked = ticked.includes(box.id)));
  all(region, "details[id]").forEach((details) => (details.open = opened.includes(details.id)));
  all(region, ".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  all(region, FOCUSABLE).filter((each) => signature(each) === focused)[among]?.focus({ preventScroll: true });
}
