// Reading code: links to lines and to headings, and the menu of branches and tags.
(() => {
  const FILTER_PAUSE_MS = 150;
  const FETCH_TIMEOUT_MS = 10_000;
  const file = document.getElementById("file");
  const switcher = document.getElementById("switcher");

  // The first and the last line that the address names, as in #L3 or #L3-L9.
  function linkedLines() {
    const [, from, to = from] = location.hash.match(/^#L(\d+)(?:-L?(\d+))?$/) ?? [];
    return from ? [Math.min(from, to), Math.max(from, to)] : null;
  }

  function markLines() {
    const [first, last] = linkedLines() ?? [0, 0];
    for (const number of file.querySelectorAll("[data-line]")) {
      const line = Number(number.dataset.line);
      number.parentElement.classList.toggle("selected", first <= line && line <= last);
    }
    for (const link of document.querySelectorAll("[data-keeps-lines]")) link.hash = first ? location.hash : "";
  }

  // Scroll to the linked lines. They may be in the source of a preview, or on another page of a long file.
  function showLines() {
    markLines();
    const [first] = linkedLines() ?? [];
    if (!first) return;
    const line = document.getElementById(`L${first}`);
    const source = document.getElementById("source-view");
    const total = Number(file.querySelector("[data-total-lines]")?.dataset.totalLines);
    const url = new URL(location);
    if (line) {
      line.scrollIntoView();
    } else if (source && !source.hasAttribute("aria-current")) {
      location.replace(source.href);
    } else if (first <= total && url.searchParams.get("start") !== String(first)) {
      url.searchParams.set("start", first);
      location.replace(url);
    }
  }

  // A click on a number links to its line. With Shift, it links to all from the line that was linked.
  function chooseLine(event) {
    const line = Number(event.target.dataset.line);
    if (!line || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const [other] = (event.shiftKey && linkedLines()) || [line];
    const hash = other === line ? `#L${line}` : `#L${Math.min(line, other)}-L${Math.max(line, other)}`;
    history.replaceState(null, "", hash);
    if (event.shiftKey) getSelection().removeAllRanges();
    markLines();
  }

  // An address from elsewhere names a heading without the prefix that all of a document's ids have.
  function showHeading() {
    const name = location.hash.slice(1).toLowerCase();
    const ids = document.querySelectorAll(".markdown [id]");
    [...ids].find(({ id }) => encodeURI(id).toLowerCase() === `user-content-${name}`)?.scrollIntoView();
  }

  let listing = null;

  // Fill the menu from the page that its form would go to.
  async function listRefs(delayMs) {
    listing?.abort();
    const { signal } = (listing = new AbortController());
    const form = switcher.querySelector("form");
    const choices = switcher.querySelector("[data-refs]");
    await new Promise((resolve) => setTimeout(resolve, delayMs));
    try {
      const url = `${form.action}?${new URLSearchParams(new FormData(form))}`;
      const response = await fetch(url, {
        headers: { "Ravenna-Live": "menu" }, // As for a poll, the page comes without its frame.
        signal: AbortSignal.any([signal, AbortSignal.timeout(FETCH_TIMEOUT_MS)]),
      });
      const template = document.createElement("template");
      template.innerHTML = await response.text();
      const refs = template.content.getElementById("refs");
      for (const link of refs.querySelectorAll("a")) link.href = new URL(link.getAttribute("href"), url);
      choices.replaceChildren(refs);
    } catch {
      if (!signal.aborted) choices.textContent = "The list did not load. Press Find to try again.";
    }
  }

  if (file) {
    file.addEventListener("click", chooseLine);
    addEventListener("hashchange", showLines);
    showLines();
  }
  if (switcher) {
    addEventListener("hashchange", showHeading);
    showHeading();
    switcher.addEventListener("input", () => listRefs(FILTER_PAUSE_MS));
    switcher.addEventListener("toggle", () => {
      if (!switcher.open) return;
      switcher.querySelector("[name=q]").focus();
      listRefs(0);
    });
    switcher.addEventListener("keydown", ({ key }) => {
      if (key !== "Escape") return;
      switcher.open = false;
      switcher.querySelector("summary").focus();
    });
    document.addEventListener("click", ({ target }) => (switcher.open &&= switcher.contains(target)));
  }
})();
