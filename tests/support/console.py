"""Use the console in a real browser, as a person does."""

import base64
from pathlib import Path

from selenium.common.exceptions import WebDriverException

from tests.support.programs import BIN
from tests.support.server import until

DESKTOP = 1280
PHONE = 375

_RUN_AXE = """
const done = arguments[0];
axe.run({resultTypes: ["violations"]}).then(({violations}) => done(violations
  .filter((found) => ["serious", "critical"].includes(found.impact))
  .map((found) => [found.id, ...found.nodes.slice(0, 3).map((node) => node.html + node.failureSummary)])));
"""


class Console:
    """A browser, and the server that it is pointed at. `driver` is Selenium's."""

    def __init__(self, driver):
        self.driver = driver
        self.base = ""
        self.emulate()

    def sign_in(self, server, token=None, base=None):
        """Sign in on the console's own page, by default as the admin. `base` is a proxy's URL."""
        self.base = base or server.base
        self.open("/-/sign-in")
        self.submit_token(token or server.token)

    def submit_token(self, token):
        """Fill in and send the form for signing in, which the page must have."""
        self.run("document.getElementById('token').value = arguments[0]", token)
        self.follow("form:has(#token) button")

    def open(self, path):
        """Go to a path of the server, and return the response's status."""
        self.driver.get(self.base + path)
        return self.status

    @property
    def status(self):
        """The HTTP status of the page that is shown."""
        return self.run("return performance.getEntriesByType('navigation')[0].responseStatus")

    @property
    def path(self):
        """The address that is shown, without the server's URL."""
        return self.driver.current_url.removeprefix(self.base)

    def run(self, script, *arguments):
        """Run JavaScript in the page, and return its result."""
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        """Return the text of each visible element that matches."""
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.run(f"{script}.map(e => (e.innerText ?? e.textContent).trim())", selector)

    def text(self, selector="main"):
        """Return the text of all visible elements that match, a line for each."""
        return "\n".join(self.texts(selector))

    def find(self, selector):
        """Return the first element that matches, as Selenium's."""
        return self.driver.find_element("css selector", selector)

    def count(self, selector):
        """Return how many elements match, visible or not."""
        return self.run("return document.querySelectorAll(arguments[0]).length", selector)

    def wait_for(self, text, selector="main"):
        """Wait until a live page shows this text."""
        until(lambda: text in self.text(selector))

    def follow(self, selector=None, text=None):
        """Click a link or a button, found by a selector or by its whole text, and wait for the next page."""
        self.run("window.isOldPage = true")
        if text is None:
            element = self.find(selector)
        else:
            script = "return [...document.querySelectorAll(arguments[0])]"
            script += ".find(e => e.checkVisibility() && e.innerText.trim() === arguments[1])"
            element = self.run(script, selector or "a, button", text)
            assert element, f"there is no '{text}' in: {self.text('body')}"
        element.click()
        until(self._has_new_page)

    def _has_new_page(self):
        try:
            return self.run("return !window.isOldPage && document.readyState === 'complete'")
        except WebDriverException:  # The old page went while the script ran.
            return False

    def emulate(self, width=DESKTOP, scheme="light"):
        """Set the window's width, and whether the user prefers light or dark."""
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def check_accessibility(self):
        """Assert that axe finds nothing serious, on a light desktop and a dark phone, and that both fit."""
        axe = BIN / "axe.min.js"
        assert axe.exists(), "axe-core is not installed: run `make servers`"
        if not self.run("return 'axe' in window"):
            self.driver.execute_cdp_cmd("Runtime.evaluate", {"expression": axe.read_text()})
        for width, scheme in (PHONE, "dark"), (DESKTOP, "light"):
            self.emulate(width, scheme)
            violations = self.driver.execute_async_script(_RUN_AXE)
            assert not violations, (width, scheme, violations)
            excess = self.run("const e = document.documentElement; return e.scrollWidth - e.clientWidth")
            assert excess <= 0, f"the page is {excess} px too wide for {width} px"

    def screenshot(self, path, width=DESKTOP, scheme="light", height_max=1600):
        """Save a picture of the page as a PNG."""
        self.emulate(width, scheme)
        height = min(self.run("return document.documentElement.scrollHeight"), height_max)
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        options = {"clip": clip, "captureBeyondViewport": True}
        picture = self.driver.execute_cdp_cmd("Page.captureScreenshot", options)
        Path(path).write_bytes(base64.b64decode(picture["data"]))
        self.emulate()

    def script_faults(self):
        """Return the uncaught errors and the breaches of the content policy since the last call."""
        entries = self.driver.get_log("browser")
        severe = [entry for entry in entries if entry["level"] == "SEVERE" and entry["source"] != "network"]
        # A repository's own page is meant to be stopped.
        return [entry["message"] for entry in severe if "/raw/" not in entry["message"].partition(" ")[0]]

    def reset(self):
        """Leave one empty tab and no cookie, for the next test."""
        first, *others = self.driver.window_handles
        for handle in others:
            self.driver.switch_to.window(handle)
            self.driver.close()
        self.driver.switch_to.window(first)
        self.driver.get("about:blank")
        self.driver.execute_cdp_cmd("Network.clearBrowserCookies", {})
