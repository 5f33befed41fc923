// A live feed keeps only so many rows. Once it has dropped some, "Older" must go on from the last that is left.
{
  const events = document.getElementById("events");
  const older = document.getElementById("older");
  if (events && older) {
    new MutationObserver((changes) => {
      if (!changes.some((change) => change.removedNodes.length)) return;
      const url = new URL(location.origin + location.pathname + location.search);
      url.searchParams.set("through", events.lastElementChild.dataset.version);
      older.href = url;
      older.parentElement.hidden = false;
    }).observe(events, { childList: true });
  }
}
