// Keeps the part of a page that is marked data-refresh up to date, without disturbing someone who is using it.
const REFRESH_MS = 2000;
const withoutTokens = (element) => element.outerHTML.replace(/name="csrfmiddlewaretoken" value="\w+"/g, "");

async function refresh() {
  const current = document.querySelector("#live[data-refresh]");
  if (!current) return;
  if (!document.hidden && getSelection().isCollapsed && !current.querySelector(":focus-visible, :active")) {
    // While the server restarts, the page stays as it is.
    const text = await fetch(location.href).then((reply) => reply.text(), () => "");
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("#live");
    if (fresh && withoutTokens(fresh) !== withoutTokens(current)) current.replaceWith(fresh);
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS / 2);
