"""Live pages: through an outage, in many tabs, and under the user's hands."""

import signal
from contextlib import closing

import pytest

from tests.support.nginx import Nginx
from tests.support.server import new_name, suspend, until


@pytest.mark.long
def test_behind_a_proxy_a_hang_and_a_restart_show_and_pass(browser, start_server, tmp_path):
    server = start_server()
    # The proxy has a prefix, and tells the server nothing of it.
    with closing(Nginx(tmp_path / "nginx", server, prefix="/git")) as proxy:
        browser.sign_in(server, base=proxy.base)
        assert browser.path == "/" and browser.text("#live") == "Live"
        assert f"git push {proxy.base}/me/demo.git" in browser.text("#first-push")

        suspend(server.process)
        try:
            browser.wait_for("Not live", "#live")
        finally:
            server.process.send_signal(signal.SIGCONT)
        until(lambda: browser.text("#live") == "Live")

        server.stop()
        browser.wait_for("Not live", "#live")
        server.start()
        server.client.create_repository("me/since")
        browser.wait_for("me/since")
        assert browser.text("#live") == "Live"
        browser.follow(".repository-name")
        assert (browser.path, browser.status) == ("/me/since", 200)


@pytest.mark.long
def test_eight_tabs_stay_live(browser, server):
    owner = new_name().replace("/", "-")
    browser.sign_in(server, server.new_token(f"{owner}/*"))
    for _ in range(7):
        browser.driver.switch_to.new_window(
            "window"
        )  # Unlike tabs, windows are all visible, and so all poll.
        assert browser.open("/") == 200
    server.client.create_repository(f"{owner}/news")
    for handle in browser.driver.window_handles:
        browser.driver.switch_to.window(handle)
        browser.wait_for(f"{owner}/news", "#repositories")
        assert browser.text("#live") == "Live"


def test_an_update_keeps_the_focus_the_selection_and_what_was_typed(browser, server):
    owner = new_name().replace("/", "-")
    for name in "b", "d":
        server.client.create_repository(f"{owner}/{name}")
    browser.sign_in(server, server.new_token(f"{owner}/*"))
    browser.find("[name=q]").send_keys("half a wor")
    link = browser.find(f"[data-key='{owner}/d'] a")
    browser.run("getSelection().selectAllChildren(arguments[0]); arguments[0].focus()", link)

    for name in "a", "c", "e":
        server.client.create_repository(f"{owner}/{name}")
    server.client.delete_repository(f"{owner}/b")
    until(lambda: browser.texts(".repository-name") == [f"{owner}/{name}" for name in "acde"])
    assert browser.driver.switch_to.active_element == link
    assert browser.run("return getSelection().toString()") == f"{owner}/d"
    assert browser.find("[name=q]").get_property("value") == "half a wor"

    server.client.delete_repository(f"{owner}/d")
    until(lambda: browser.count(".repository-name") == 3)
    assert browser.run("return document.activeElement.id") == "repositories"
