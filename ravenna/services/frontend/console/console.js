
"use strict";
// The console's script. It has two views, the home page and one repository, and `route` at the end chooses
// between them by the URL's fragment. Each view polls the public API once a second.
// Users' text enters the page only as text nodes. Every URL is relative to the page, so a proxy's prefix is kept.

const BASE = location.origin + location.pathname.replace(/\/?$/, "/");
const ROWS = 100;
const CHART_SECONDS = 120;
const $ = (id) => document.getElementById(id);
let view = new AbortController(); // Aborting it stops all that the current view has started.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const span = (className, text) => element("span", { className }, text);
const link = (href, text) => element("a", { href }, text);
const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
const number = (value) => Math.round(value).toLocaleString("en");

// A number of bytes, in the largest unit that fits.
function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// The time of day if it is today, and otherwise the date.
function when(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleDateString();
}

// The API spells a byte that is not UTF-8 as \xNN.
const inUrl = (ref) => encodeURIComponent(ref).replaceAll("%2F", "/").replace(/%5Cx([0-9a-f]{2})/g, "%$1");

// Set an element's children. Rows that have not changed stay, so that they can be selected and clicked.
function fill(id, children) {
  const parent = $(id);
  children.forEach((child, at) => {
    const old = parent.children[at];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}

// Call a method of the API. An error that the server reports is thrown with its `code`.
async function call(method, request, signal) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request) };
  const response = await fetch(`${BASE}ravenna.v1.${method}`, { ...options, signal });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.message), { code: reply.code });
  return reply;
}

// Run `work` again and again until the view is left, and show its last failure on the page.
async function repeat(seconds, signal, work) {
  while (!signal.aborted) {
    try {
      await work();
      $("problem").textContent = "";
    } catch (error) {
      if (!signal.aborted) $("problem").textContent = error.code ? error.message : "The server does not answer.";
      if (error.code === "unauthenticated") return;
    }
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  }
}

// Draw a chart of [seconds, value] samples, and drop from `samples` those that are too old to show.
// In the SVG's coordinates, the plot runs from x = 44 to 520, and from y = 110 up to 8.
function draw(id, samples) {
  const shape = (tag, attributes, text = "") => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
    return made;
  };
  const [now, latest] = samples.at(-1);
  while (samples[0][0] < now - CHART_SECONDS) samples.shift();
  // The top of the scale is an even multiple of a power of ten, so that its half is round too.
  const most = Math.max(...samples.map(([, value]) => value), 2);
  const step = 10 ** Math.floor(Math.log10(most));
  const top = 2 * step * Math.ceil(most / (2 * step));
  const width = Math.min(Math.max(now - samples[0][0], 20), CHART_SECONDS);
  const x = (seconds) => 520 - ((now - seconds) / width) * 476;
  const y = (value) => 110 - (value / top) * 102;
  const points = samples.map(([seconds, value]) => `${x(seconds)},${y(value)}`).join(" ");
  $(id).replaceChildren(
    ...[0, top / 2, top].flatMap((level) => [
      shape("line", { x1: 44, x2: 520, y1: y(level), y2: y(level) }),
      shape("text", { x: 38, y: y(level) + 4, "text-anchor": "end" }, number(level)),
    ]),
    shape("text", { x: 44, y: 126 }, `${Math.round(width)} s ago`),
    shape("text", { x: 520, y: 126, "text-anchor": "end" }, "now"),
    shape("polygon", { points: `${x(samples[0][0])},110 ${points} 520,110` }),
    shape("polyline", { points }),
  );
  $(`${id}-now`).textContent = number(latest);
}

async function showNodes(signal) {
  try {
    const { nodes, problems } = await call("Cluster/GetStatus", {}, signal);
    const state = (node) => span(node.problem ? "bad" : "good", node.problem || "up");
    const load = (node) => span("faint", `${number(node.load * 100)}% of a core`);
    fill("nodes", nodes.map((n) => row(span("code", n.address), n.roles.join(", "), n.version, load(n), state(n))));
    fill("health", problems.length ? [span("bad", problems.join("; "))] : []);
  } catch (error) {
    if (error.code !== "permission_denied") throw error;
    fill("health", [span("faint", "To see the nodes, use the admin token or one made with --monitor.")]);
  }
}

// The note under a list of which only the first page is fetched.
function listNote(page, count) {
  if (page.nextPageToken) return `The first ${ROWS} are shown.`;
  return count ? "" : "None.";
}

function showHome(signal) {
  $("first-push").textContent = `ravenna login ${BASE.slice(0, -1)}\ngit push ${BASE}me/demo.git HEAD`;
  repeat(1, signal, async () => {
    const prefix = $("repository-prefix").value.trim();
    const page = await call("Repositories/ListRepositories", { prefix, pageSize: ROWS }, signal);
    const found = page.repositories.length > 0;
    $("listing").hidden = !found && !prefix;
    $("welcome").hidden = !$("listing").hidden;
    fill("repositories", page.repositories.map(({ name }) => row(link(`#${name}`, name), link(`${BASE}${name}/raw/HEAD/`, "files"))));
    $("more-repositories").textContent = listNote(page, page.repositories.length);
    await showNodes(signal);
  });
}

function showFacts(repository) {
  const facts = {
    "Default branch": repository.defaultBranch,
    Refs: number(repository.refs),
    Size: size(repository.bytes),
    Version: number(repository.version),
    Visibility: repository.public ? "public" : "private",
  };
  fill("facts", Object.entries(facts).map(([key, value]) => element("div", {}, element("dt", {}, key), element("dd", {}, value))));
}

async function showBranches(name, signal) {
  const refs = [`refs/heads/${$("branch-prefix").value.trim()}*`];
  const page = await call("Contents/ListRefs", { name, refs, pageSize: ROWS }, signal);
  const branch = (ref) => link(`${BASE}${name}/raw/${inUrl(ref.name)}/`, ref.name.slice("refs/heads/".length));
  fill("branches", page.refs.map((ref) => row(branch(ref), span("code", ref.oid.slice(0, 10)), span("faint", when(ref.time)))));
  $("more-branches").textContent = listNote(page, page.refs.length);
}

function showRepository(name, signal) {
  const rates = []; // the samples of the two charts
  const packs = [];
  let events = [];
  let pushes = 0; // since `counted`
  let counted = 0; // when the last sample was taken, in seconds
  let lastVersion = 0;
  let stream;
  $("clone").textContent = `git clone ${BASE}${name}.git`;
  $("files").href = `${BASE}${name}/raw/HEAD/`;
  for (const id of ["facts", "rate", "packs", "rate-now", "packs-now", "branches", "events"]) $(id).replaceChildren();
  signal.addEventListener("abort", () => stream?.close());

  function subscribe(version) {
    stream = new EventSource(`${BASE}${name}/events?from=${version}`);
    stream.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.version !== lastVersion) pushes += 1; // The refs of an atomic push share a version.
      lastVersion = event.version;
      events.push(event);
      if (events.length > 2 * ROWS) events = events.slice(-ROWS);
    };
  }

  repeat(1, signal, async () => {
    const repository = await call("Repositories/GetRepository", { name }, signal);
    const now = performance.now() / 1000;
    if (!stream || stream.readyState === EventSource.CLOSED) subscribe(repository.version);
    if (counted) rates.push([now, pushes / (now - counted)]);
    packs.push([now, Number(repository.packs)]);
    pushes = 0;
    counted = now;
    showFacts(repository);
    if (rates.length) draw("rate", rates);
    draw("packs", packs);
    const move = (event) => span("code", event.new ? event.new.slice(0, 10) : "deleted");
    const shown = events.slice(-ROWS).reverse();
    fill("events", shown.map((e) => row(e.ref.replace(/^refs\/heads\//, ""), move(e), e.actor, span("faint", when(e.time)))));
    $("no-events").hidden = events.length > 0;
    await showBranches(name, signal);
  });
}

// Show the repository that a fragment such as #owner/name names, or else the home page.
function route() {
  view.abort();
  view = new AbortController();
  const name = /^#([\w][\w.-]*\/[\w][\w.-]*?)(?:\.git)?\/?$/.exec(location.hash)?.[1];
  $("title").textContent = name ?? "";
  document.title = name ? `${name} · Ravenna` : "Ravenna";
  $("home").hidden = Boolean(name);
  $("repository").hidden = !name;
  if (name) showRepository(name, view.signal);
  else showHome(view.signal);
}

addEventListener("hashchange", route);
route();
