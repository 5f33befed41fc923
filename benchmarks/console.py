"""The recipe about what an open console costs a server to which a fleet is pushing.

On a small machine a browser takes CPU from the server, which says nothing of the server's own cost. So there
are three stages, under one load:

1. Push rates, with the pages hidden and polling by turns. A `_Tab` sends what their script would.
2. The server's CPU time for each of a tab's requests. The load is stopped meanwhile, to make it exact.
3. A real browser, for its longest task. Its requests are checked against those of a tab.
"""

import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import click
import psutil
import urllib3

from benchmarks.servers import Load, Ravenna, start_load
from tests.support.browser import open_browser

_NAME = "bench/console"
_LIVE = re.compile(r'<body [^>]*data-cursor="([^"]*)" data-every="([^"]*)"')
_ACCEPTED = 'pushes_total{outcome="accepted"}'
_PAGE_SECONDS = 10  # for which each page is metered, and is open in the browser
_IDLE_SHARE = 0.1  # of a core, below which the server has finished the pushes that were in flight

_WATCH_TASKS = """
window.longestTask = 0;
new PerformanceObserver((list) => {
  longestTask = Math.max(longestTask, ...list.getEntries().map((entry) => entry.duration));
}).observe({ type: "longtask", buffered: true });
"""
_REQUESTS = "return performance.getEntriesByType('resource').map(e => [e.name, e.responseStatus, e.duration])"


class _Tab:
    """Requests a page, and then polls it as the console's script does."""

    def __init__(self, url: str, cookie: str) -> None:
        self._url = url
        self._headers = {"cookie": cookie}
        self._connection = urllib3.PoolManager(retries=False, timeout=60)
        self.every_seconds = 0.0  # until its next request
        self.times_ms: list[float] = []  # The first is of the page's load.

    def request(self) -> None:
        """Send the next request."""
        started = time.perf_counter()
        response = self._connection.request("GET", self._url, headers=self._headers)
        self.times_ms.append((time.perf_counter() - started) * 1000)
        if response.status == 204:
            return
        live = _LIVE.search(response.data.decode())
        if response.status != 200 or not live:
            sys.exit(f"{self._url} is not live: status {response.status}")
        self._headers["ravenna-live"] = live[1]
        self.every_seconds = float(live[2])

    def stay_open(self, seconds: float) -> None:
        """Load the page if that is still to do, and poll it until so long has passed."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.request()
            time.sleep(max(min(self.every_seconds, deadline - time.monotonic()), 0))


def _sign_in(base: str, token: str) -> str:
    """Return the cookie of a new session."""
    response = urllib3.request("POST", f"{base}/-/sign-in", body=f"token={token}", redirect=False)
    return response.headers["set-cookie"].partition(";")[0]


def _cpu_seconds(ours: Ravenna) -> float:
    """The CPU time of the serving process, to the nanosecond. It needs Linux."""
    threads = Path(f"/proc/{ours.process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def _compare_rates(ours: Ravenna, urls: dict[str, str], cookie: str, rounds: int, seconds: int) -> None:
    """Load all the pages, and then alternate phases in which they poll and in which they are hidden."""
    tabs = {label: _Tab(url, cookie) for label, url in urls.items()}
    for tab in tabs.values():
        tab.stay_open(1)

    def push_rate(is_open: bool) -> float:
        pushes = ours.metric(_ACCEPTED)
        started = time.monotonic()
        with ThreadPoolExecutor(len(urls)) as pool:
            open_tabs = [pool.submit(tab.stay_open, seconds) for tab in tabs.values() if is_open]
            time.sleep(seconds)
        for open_tab in open_tabs:
            open_tab.result()
        return (ours.metric(_ACCEPTED) - pushes) / (time.monotonic() - started)

    # Each open phase is compared with the two around it, since the rate drifts as the repository grows.
    closed = [push_rate(is_open=False)]
    ratios = []
    for _ in range(rounds):
        rate = push_rate(is_open=True)
        closed.append(push_rate(is_open=False))
        ratios.append(2 * rate / (closed[-2] + closed[-1]))
        print(f"closed {closed[-2]:.0f}, open {rate:.0f}, closed {closed[-1]:.0f} pushes/s", flush=True)
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    print(f"with {len(urls)} pages open: {median(ratios):.3f} of the rate, from {spread}")
    for label, tab in tabs.items():
        load_ms, *polls_ms = tab.times_ms
        print(
            f"{label}: loads in {load_ms:.0f} ms; polls in {median(polls_ms):.0f}, most {max(polls_ms):.0f}"
        )


def _is_idle(ours: Ravenna) -> bool:
    """Watch the server for a tenth of a second."""
    before = _cpu_seconds(ours)
    time.sleep(0.1)
    return _cpu_seconds(ours) - before < 0.1 * _IDLE_SHARE


@contextmanager
def _stopped(load: Load, ours: Ravenna) -> Iterator[None]:
    """Stop the load, and wait for the server to finish the thousands of pushes that are in flight."""
    generator = psutil.Process(load.pid)
    processes = [generator, *generator.children(recursive=True)]
    for process in processes:
        process.suspend()
    try:
        if not any(_is_idle(ours) for _ in range(600)):
            sys.exit("the server was still busy a minute after the load had stopped")
        yield
    finally:
        for process in processes:
            process.resume()


def _meter(ours: Ravenna, load: Load, label: str, tab: _Tab, seconds: int) -> None:
    """Set the server's CPU time for a tab's requests against the time that it is open.

    Pushes are bound by the one core of the event loop, so a share of that is a share of their rate.
    """
    loading = 0.0  # with the poll that follows at once, for what the page had no time for
    polling = 0.0
    open_seconds = 0.0
    each_ms = []  # with a ? where the server had other work, such as archiving, which is then counted too
    while open_seconds < seconds:
        pause_seconds = tab.every_seconds
        time.sleep(pause_seconds)
        with _stopped(load, ours):
            started = _cpu_seconds(ours)
            tab.request()
            cost = _cpu_seconds(ours) - started
            each_ms.append(f"{cost * 1000:.0f}{'' if _is_idle(ours) else '?'}")
        if pause_seconds < 1:
            loading += cost
        else:
            polling += cost
            open_seconds += pause_seconds
    print(
        f"{label}: {loading * 1000:.0f} ms of CPU to load, then {polling * 1000 / open_seconds:.1f} ms a "
        f"second, which is {polling / open_seconds:.2%} of a core; each: {' '.join(each_ms)}",
        flush=True,
    )


def _browse(folder: Path, base: str, urls: dict[str, str], cookie: str, seconds: int) -> None:
    """Keep each page open in Chromium for a while."""
    driver = open_browser(folder / "profile")
    if not driver:
        sys.exit("the last stage needs: apt-get install chromium chromium-driver")
    with driver:
        driver.get(f"{base}/-/sign-in")
        name, _, value = cookie.partition("=")
        driver.add_cookie({"name": name, "value": value, "path": "/"})
        for label, url in urls.items():
            driver.get(url)
            driver.execute_script(_WATCH_TASKS)
            time.sleep(seconds)
            requests = driver.execute_script(_REQUESTS)
            # A tab polls only its own address, and but for its first poll at most every two seconds.
            if not 0 < len(requests) <= seconds / 2 + 2 or any(address != url for address, _, _ in requests):
                sys.exit(f"the browser did not send what a tab does: {requests}")
            failed = sum(status not in (200, 204) for _, status, _ in requests)
            longest_ms = driver.execute_script("return longestTask")
            longest = f"{longest_ms:.0f} ms" if longest_ms else "under 50 ms"
            print(
                f"{label}, in Chromium: longest task {longest}; {len(requests)} polls, {failed} failed, "
                f"slowest {max(duration for _, _, duration in requests):.0f} ms"
            )


@click.command()
@click.option("--agents", default=5000)
@click.option("--rounds", default=10)
@click.option("--seconds", default=4, help="Of each phase of the push rates.")
@click.option("--prepare", default=30, help="Build so many pushes of each agent beforehand.")
@click.pass_obj
def console(folder: Path, agents: int, rounds: int, seconds: int, prepare: int) -> None:
    """5,000 agents push, while the console's busiest live pages are open and closed by turns."""
    with Ravenna(folder) as ours:
        clone_url = urlsplit(ours.url("console"))
        base = f"http://127.0.0.1:{clone_url.port}"
        cookie = _sign_in(base, clone_url.password or "")
        # The load is ended below. Its own limit is for a recipe that has been killed.
        seconds_max = 600 + (2 * rounds + 10) * seconds
        load = start_load(
            clone_url.geturl(), "--clients", agents, "--seconds", seconds_max, "--prepare", prepare
        )
        try:
            while ours.metric(_ACCEPTED) < 2 * agents and load.poll() is None:
                time.sleep(1)
            with ours.client() as client:
                token_id = next(iter(client.list_branches(_NAME))).token_id
            paths = {"activity": "activity", "branches": "branches", "agent": f"agents/{token_id}"}
            urls = {label: f"{base}/{_NAME}/{path}" for label, path in paths.items()}
            for url in urls.values():
                _Tab(url, cookie).request()  # A server compiles each template once.
            _compare_rates(ours, urls, cookie, rounds, seconds)
            for label, url in urls.items():
                _meter(ours, load, label, _Tab(url, cookie), _PAGE_SECONDS)
            _browse(folder, base, urls, cookie, _PAGE_SECONDS)
            if load.poll() is not None:
                sys.exit("the load ended before the recipe did")
        finally:
            load.terminate()
            load.communicate()
