"use strict";
// What every page has: times that stay current, and buttons that copy. Pages work without any of the script.

document.documentElement.classList.add("scripted");

const AGES = [[365 * 86400, "year"], [30 * 86400, "month"], [86400, "day"], [3600, "hour"], [60, "minute"]];

// Say how far a time is from now, in the words of `age` in filters.py.
function age(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const found = AGES.find(([length]) => Math.abs(seconds) >= length);
  if (!found) return seconds > -5 ? "just now" : "in under a minute";
  const [length, unit] = found;
  const count = seconds > 0 ? Math.floor(seconds / length) : Math.round(-seconds / length);
  const amount = `${count} ${unit}${count === 1 ? "" : "s"}`;
  return seconds > 0 ? `${amount} ago` : `in ${amount}`;
}

function updateAges(root) {
  for (const time of root.querySelectorAll("time[data-age]")) {
    const text = age(time.dateTime);
    if (time.textContent !== text) time.textContent = text;
  }
}

setInterval(() => updateAges(document), 20_000);

// Behind a proxy that does not say so, the server has the wrong idea of its own URL. The browser knows it.
function correctCommands(root) {
  const { root: toRoot, baseUrl } = document.body.dataset;
  const actual = new URL(toRoot, location.origin + location.pathname).href.slice(0, -1);
  if (actual === baseUrl) return;
  for (const command of root.querySelectorAll(".command pre")) {
    command.textContent = command.textContent.replaceAll(baseUrl, () => actual);
  }
}

correctCommands(document);

// A button copies its data-copy, or else the element before it.
document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  const source = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(button.dataset.copy || source.textContent);
  } catch {
    // Without TLS there is no clipboard, so the text is selected for the user to copy.
    if (source) getSelection().selectAllChildren(source);
    return;
  }
  const label = (button.dataset.label ??= button.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = label), 1500);
});
