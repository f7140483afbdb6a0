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
// A form's hidden fields say which jobs its buttons are for.
const subject = (form) => (form?.method === "get" ? all(form, "[type=hidden]").map((field) => field.value) : "");
const signature = (it) => it.id || `${it.getAttribute("href")} ${it.name} ${it.value} ${it.form?.getAttribute("action")} ${subject(it.form)}`;

function placeOf(element, region) {
  const focused = region.contains(element) && signature(element);
  return { focused, among: all(region, FOCUSABLE).filter((each) => signature(each) === focused).indexOf(element) };
}

// If the control is gone, Tab goes on from the start of its part of the page.
function refocus(region, { focused, among }) {
  const control = all(region, FOCUSABLE).filter((each) => signature(each) === focused)[among];
  control?.focus({ preventScroll: true });
  if (!focused || document.activeElement === control) return;
  region.tabIndex = -1;
  region.focus({ preventScroll: true });
}

// An answer loads the page again. The focus goes back to the button that asked.
let asker;
document.addEventListener("htmx:beforeRequest", ({ detail }) => {
  const region = document.activeElement.closest("[data-live], main");
  if (detail.target.id === "dialog" && region) asker = { id: region.id, ...placeOf(document.activeElement, region) };
});
document.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
  if (asker && detail.xhr.getResponseHeader("HX-Refresh")) sessionStorage.asker = JSON.stringify(asker);
});
if (sessionStorage.asker) {
  const place = JSON.parse(sessionStorage.asker);
  delete sessionStorage.asker;
  refocus(document.getElementById(place.id) ?? document.getElementById("main"), place);
}

function remember(region) {
  return {
    ticked: all(region, "input[id]:checked").map((box) => box.id),
    opened: all(region, "details[id][open]").map((details) => details.id),
    scrolled: all(region, ".scroll").map((box) => [box.scrollLeft, box.scrollTop]),
    ...placeOf(document.activeElement, region),
  };
}

function restore(region, { ticked, opened, scrolled, ...place }) {
  all(region, "input[id]").forEach((box) => (box.checked = ticked.includes(box.id)));
  all(region, "details[id]").forEach((details) => (details.open = opened.includes(details.id)));
  all(region, ".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  refocus(region, place);
}
