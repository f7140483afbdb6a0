// What the controls do beyond being links and forms.
const page = document.documentElement;
const dialog = document.getElementById("dialog");
const on = (type, selector, handle) =>
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });

on("click", "#theme", () => {
  const dark = page.dataset.theme ? page.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  page.dataset.theme = localStorage.theme = dark ? "light" : "dark";
  document.dispatchEvent(new Event("swif:theme"));
});

on("click", "[data-copy]", (button) => {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  // Browsers have no clipboard for a page that came over plain HTTP. The text is then selected, ready to copy.
  navigator.clipboard?.writeText(source.textContent).then(() => (button.textContent = "Copied"), () => {});
});

on("change", "form[data-instant] :is(select, [type=checkbox], [type=radio])", (field) => field.form.requestSubmit());

// Filters that are not set stay out of the address.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  for (const name of new Set(formData.keys())) if (formData.getAll(name).every((value) => !value)) formData.delete(name);
}, true);

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !dialog.open && !event.target.matches("input:not([type=checkbox]), textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

// A text that was refused opens at the line that is to blame.
for (const area of document.querySelectorAll("textarea[data-line]")) {
  area.scrollTop = area.dataset.line * parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2;
}

// Questions. Without scripts each is a page of its own.
dialog.addEventListener("htmx:afterSwap", ({ target }) => {
  if (target !== dialog) return;
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[aria-invalid=true], [autofocus]")?.focus();
});
// So that nothing that was typed there turns up in the next question.
dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());
on("click", "dialog [data-close]", (link, event) => {
  event.preventDefault();
  dialog.close();
});
for (const type of ["htmx:responseError", "htmx:sendError"]) {
  document.addEventListener(type, ({ detail }) => {
    detail.target.querySelector(":scope > .unread")?.replaceChildren("It could not be read. Load the page again to try once more.");
    if (detail.target !== dialog) return;
    const said = new DOMParser().parseFromString(detail.xhr.responseText, "text/html").querySelector("main section p");
    // A question that is open stays, with all that was typed in it.
    if (!dialog.open) {
      dialog.innerHTML = '<form method="dialog" class="question stacked"><h1 id="question">That did not work</h1><div class="buttons"><button>Close</button></div></form>';
      dialog.showModal();
    }
    const message = Object.assign(document.createElement("p"), { id: "unanswered", className: "message error", role: "alert" });
    const mayRepeat = dialog.querySelector("[name=key]") ? "Try again: nothing is done twice." : "Look at the page before you try again.";
    message.textContent = said?.textContent ?? `The server did not answer. ${mayRepeat}`;
    document.getElementById("unanswered")?.remove();
    [...dialog.querySelectorAll(".buttons")].at(-1).before(message);
    message.scrollIntoView({ block: "nearest" });
  });
}

// The second half of a double click would send a form again, or press whatever has come to lie under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("form button")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

// Ticked rows. Each box lists the actions that apply to its row.
const boxes = () => [...document.querySelectorAll("input[form=ticked]")];
let lastTicked;

function showTicked() {
  const bar = document.getElementById("bulk");
  if (!bar?.querySelector(".ticked")) return;
  const ticked = boxes().filter((box) => box.checked);
  const applying = ticked.flatMap((box) => box.dataset.actions.split(" "));
  bar.querySelector("output").value = `${ticked.length} ticked:`;
  for (const button of bar.querySelectorAll(".ticked button")) button.hidden = !applying.includes(button.value);
  const everyone = document.getElementById("tick-all");
  everyone.checked = ticked.length > 0 && ticked.length === boxes().length;
  everyone.indeterminate = ticked.length > 0 && !everyone.checked;
}

on("click", "#tick-all", (everyone) => {
  for (const box of boxes()) box.checked = everyone.checked;
  showTicked();
});
on("click", "input[form=ticked]", (box, event) => {
  const [from, to] = [box.id, lastTicked].map((id) => boxes().findIndex((each) => each.id === id)).sort((a, b) => a - b);
  if (event.shiftKey && from >= 0) for (const each of boxes().slice(from, to + 1)) each.checked = box.checked;
  lastTicked = box.id;
  showTicked();
});
document.addEventListener("swif:refreshed", showTicked);
addEventListener("pageshow", showTicked);

// Logs start at their ends, and stay there while they are followed, unless the reader has scrolled back.
function toEnd(section) {
  const text = section.querySelector("pre");
  // Each second of following adds a piece, and a tab may be left open for days.
  while (text?.childNodes.length > 1 && text.textContent.length > 2e6) text.firstChild.remove();
  text?.scrollTo(0, text.scrollHeight);
}
const following = (element) => element.closest(".log").querySelector("[name=follow]")?.checked;

document.addEventListener("scroll", ({ target }) => {
  if (!target.matches?.(".log pre")) return;
  const section = target.closest(".log");
  const movedUp = target.scrollTop < section.dataset.top;
  if (target.scrollHeight - target.scrollTop - target.clientHeight < 20) section.dataset.scrolledBack = "";
  else if (movedUp) section.dataset.scrolledBack = "yes";
  section.dataset.top = target.scrollTop;
}, true);
on("htmx:beforeRequest", ".log .more", (more, event) => {
  if (document.hidden || !following(more)) event.preventDefault();
});
document.addEventListener("htmx:afterSettle", () => {
  for (const section of document.querySelectorAll(".log")) {
    if ((following(section) && !section.dataset.scrolledBack) || !section.dataset.seen) toEnd(section);
    section.dataset.seen = section.querySelector("pre") ? "yes" : "";
  }
});
for (const section of document.querySelectorAll(".log:has(pre)")) {
  toEnd(section);
  section.dataset.seen = "yes";
}
