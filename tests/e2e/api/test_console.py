"""The console, in a real browser."""

import os

import pytest

from tests.support.browser import open_browser
from tests.support.server import until


@pytest.fixture
def browser(tmp_path):
    if not (opened := open_browser(tmp_path / "profile")):
        assert not os.environ.get("NEED_BROWSER"), "Chromium or its driver is not installed"
        pytest.skip("it takes Chromium and its driver: apt-get install chromium chromium-driver")
    with opened:
        yield opened


def text(browser, id):
    return browser.execute_script(
        "const e = document.getElementById(arguments[0]); return e.checkVisibility() ? e.innerText : ''", id
    )


def click(browser, selector):
    browser.execute_script("document.querySelector(arguments[0]).click()", selector)


def test_from_an_empty_server_to_a_repositorys_files(start_server, browser, work):
    server = start_server()
    browser.get(server.base.replace("://", f"://me:{server.token}@"))
    assert (
        until(lambda: text(browser, "first-push"))
        == f"ravenna login {server.base}\ngit push {server.base}/me/demo.git HEAD"
    )
    assert server.address in until(lambda: text(browser, "nodes"))
    work.commit(b"<script>document.title = 'ran'</script>stored", "page.html")
    work.git("push", "-q", server.url("me/demo"), "main")
    until(lambda: "me/demo" in text(browser, "repositories"))
    assert not text(browser, "welcome")

    click(browser, "#repositories a")
    until(lambda: "main" in text(browser, "branches"))
    assert text(browser, "clone") == f"git clone {server.base}/me/demo.git"
    tip, branch = work.commit(), "<img/src=x/onerror=alert(1)>"
    work.git("push", "-q", server.url("me/demo"), f"main:refs/heads/{branch}")
    until(lambda: branch in text(browser, "events") and branch in text(browser, "branches"))
    assert tip[:10] in text(browser, "events") and not browser.find_elements("tag name", "img")
    until(
        lambda: text(browser, "packs-now") == "2" and browser.find_elements("css selector", "#rate polyline")
    )
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert all(url.startswith(server.base) for url in loaded) and not browser.get_log("browser")

    click(browser, "#files")
    until(lambda: browser.find_elements("link text", "page.html"))[0].click()
    until(lambda: browser.current_url.endswith("/page.html"))
    assert "stored" in browser.page_source and browser.title != "ran"


def test_a_token_sees_only_its_own(server, browser, name):
    for each in name, f"{name}-other":
        server.client.create_repository(each)
    browser.get(server.base.replace("://", f"://me:{server.new_token(name, write=False)}@"))
    assert "--monitor" in until(lambda: text(browser, "health"))
    assert text(browser, "repositories").split() == [name, "files"]
