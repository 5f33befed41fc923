"""Headless Chromium, which is told to reach nothing but what a test opens."""

import os
import shutil

from selenium import webdriver

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def open_browser(folder):
    """Return a Selenium driver whose profile is in `folder`, or None if Chromium or its driver is missing."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (browser and driver):
        return None
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in *FLAGS, f"--user-data-dir={folder}":
        options.add_argument(flag)
    if os.geteuid() == 0:  # Chromium refuses to run as root with its sandbox.
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
