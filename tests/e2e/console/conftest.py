"""The browser that the console's tests share."""

import os

import pytest

from tests.support.browser import open_browser
from tests.support.console import Console


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    """One browser for each test process, since starting it costs more than most tests do."""
    driver = open_browser(tmp_path_factory.mktemp("profile"))
    if not driver:
        assert not os.environ.get("NEED_BROWSER"), "Chromium or its driver is not installed"
        pytest.skip("it takes Chromium and its driver: apt-get install chromium chromium-driver")
    with driver:
        yield driver


@pytest.fixture
def browser(chromium):
    """A `Console` that has not signed in. No page may throw an error or break its content policy."""
    console = Console(chromium)
    yield console
    faults = console.script_faults()
    console.reset()
    assert not faults


@pytest.fixture
def console(browser, server):
    """A `Console` that has signed in to the shared server as its admin."""
    browser.sign_in(server)
    return browser
