// Keep the live parts of a page current.
//
// The page asks for its own address again, with the cursor that the server last gave it. The answer is 204, or
// the page as it is now, from which each element with data-live is patched into its namesake. No connection is
// held, so any number of tabs can be open. Only a good answer moves the cursor, so an outage skips nothing.

// After the first, the page says that it is not live. It waits on, or an overloaded server could never answer.
const POLL_LATE_MS = 4000;
const POLL_TIMEOUT_MS = 20000;

const keyOf = (node) => node.id || node.dataset?.key || "";

function patchAttributes(old, fresh) {
  // Whether a <details> is open is the user's choice, and a part may hold the focus by its tabindex.
  const isOurs = (name) => name !== "open" && name !== "tabindex";
  for (const name of old.getAttributeNames().filter(isOurs)) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const name of fresh.getAttributeNames().filter(isOurs)) {
    const value = fresh.getAttribute(name);
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// Make a node like another, and touch only what differs.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  patchAttributes(old, fresh);
  if (fresh.dataset.live === "prepend") prependChildren(old, fresh);
  else patchChildren(old, fresh);
}

// Children are paired by their id or data-key, and those with neither by their order.
function patchChildren(parent, fresh) {
  const kindOf = (node) => `${node.nodeName} ${keyOf(node)}`;
  const unpaired = new Map();
  for (const node of parent.childNodes) {
    if (!unpaired.has(kindOf(node))) unpaired.set(kindOf(node), []);
    unpaired.get(kindOf(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const old = unpaired.get(kindOf(node))?.shift();
    if (old) patch(old, node);
    return old ?? node;
  });
  for (const node of [...unpaired.values()].flat()) remove(node);
  arrange(parent, wanted);
}

// Put new rows before those that are there, and keep at most data-keep of them.
function prependChildren(parent, fresh) {
  const known = new Map([...parent.children].map((row) => [keyOf(row), row]));
  const added = [];
  for (const row of [...fresh.children]) {
    const old = known.get(keyOf(row));
    if (old) patch(old, row);
    else added.push(row);
  }
  parent.prepend(...added);
  for (const row of [...parent.children].slice(Number(parent.dataset.keep ?? 200))) remove(row);
}

// If the focus is in a node that goes, it passes to the live part, so that Tab goes on from there.
function remove(node) {
  if (node.contains(document.activeElement)) {
    const part = node.parentElement.closest("[data-live]");
    part.tabIndex = -1;
    part.focus({ preventScroll: true });
  }
  node.remove();
}

// Put children in order. Moving a node would take its focus and selection, so the others move around it.
function arrange(parent, wanted) {
  const holding = (inner) => wanted.find((node) => node.parentNode === parent && node.contains(inner));
  const fixed = holding(document.activeElement) ?? holding(getSelection().anchorNode);
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || node === fixed) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchPage(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  updateAges(fresh);
  correctCommands(fresh);
  // A part with data-live="reload" stands in for a page that is still to come.
  const placeholder = document.querySelector('[data-live="reload"]');
  if (placeholder && !fresh.getElementById(placeholder.id)) location.reload();
  for (const part of fresh.querySelectorAll("[data-live]:not([data-live] *)")) {
    const old = document.getElementById(part.id);
    if (old) patch(old, part);
  }
  // A page that gives no cursor has come to its end.
  const { cursor, every } = fresh.body.dataset;
  if (cursor === undefined) delete document.body.dataset.cursor;
  else Object.assign(document.body.dataset, { cursor, every });
}

// A button with data-pause holds the page still. The cursor stays too, so that nothing is skipped.
let isPaused = false;
document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-pause]")) return;
  isPaused = !isPaused;
  target.textContent = isPaused ? "Resume" : "Pause";
  showLiveness("");
});

function showLiveness(problem) {
  const indicator = document.getElementById("live");
  const text = isPaused ? "Paused" : problem ? `Not live: ${problem}` : "Live";
  if (indicator.textContent !== text) indicator.textContent = text;
  indicator.classList.toggle("stale", Boolean(problem));
  indicator.classList.toggle("paused", isPaused);
  indicator.hidden = !("cursor" in document.body.dataset);
}

// Ask for news once. Returns why the page is not live, or "" if it is.
async function poll() {
  const problems = { 401: "signed out", 403: "not allowed", 404: "not found", 429: "over a limit" };
  try {
    const response = await fetch(location.origin + location.pathname + location.search, {
      headers: { "Ravenna-Live": document.body.dataset.cursor },
      // Without this, the browser would make the tabs that show one address take turns.
      cache: "no-store",
      signal: AbortSignal.timeout(POLL_TIMEOUT_MS),
    });
    // A redirect leads to another page, such as a proxy's own for signing in.
    if (response.redirected) return "reload the page";
    if (!response.ok) return problems[response.status] ?? "reconnecting";
    const html = await response.text();
    if (response.status !== 204 && !isPaused) patchPage(html);
    return "";
  } catch {
    return "reconnecting";
  }
}

async function keepLive() {
  const event = (name) => new Promise((resolve) => document.addEventListener(name, resolve, { once: true }));
  showLiveness("");
  while ("cursor" in document.body.dataset) {
    await new Promise((resolve) => setTimeout(resolve, document.body.dataset.every * 1000));
    while (document.hidden) await event("visibilitychange");
    if (isPaused) continue;
    const late = setTimeout(showLiveness, POLL_LATE_MS, "waiting for the server");
    const problem = await poll();
    clearTimeout(late);
    showLiveness(problem);
  }
}

if ("cursor" in document.body.dataset) keepLive();
