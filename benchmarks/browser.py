"""The system's Chromium and Firefox, headless and with their background networking off."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import BrowserContext, sync_playwright
from selenium import webdriver

CHROMIUM_PATH = shutil.which("chromium")
FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
GECKODRIVER_PATH = shutil.which("geckodriver")
TIMEOUT_SECONDS = 90  # enough for a busy machine
VIEWPORT_WIDTH, VIEWPORT_HEIGHT = 1366, 768

_CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
_FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.downloads.remote.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,  # the server's address is numeric, so no other host can be resolved
    "network.proxy.type": 0,
    "toolkit.telemetry.enabled": False,
}


@contextmanager
def launch_chromium() -> Iterator[BrowserContext]:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_CHROMIUM_ARGUMENTS) as browser,
    ):
        context = browser.new_context(viewport={"width": VIEWPORT_WIDTH, "height": VIEWPORT_HEIGHT})
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield context


@contextmanager
def launch_firefox() -> Iterator[webdriver.Firefox]:
    """Both paths are explicit, so that Selenium Manager, which downloads drivers and reports usage, never runs."""
    options = webdriver.FirefoxOptions()
    options.binary_location = str(FIREFOX_PATH)
    options.add_argument("--headless")
    for name, value in _FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    service = webdriver.FirefoxService(GECKODRIVER_PATH, log_output=os.devnull)
    with webdriver.Firefox(options, service) as driver:
        driver.set_window_size(VIEWPORT_WIDTH, VIEWPORT_HEIGHT + 100)
        yield driver
