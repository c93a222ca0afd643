"""Headless Chromium, driven by Selenium, which is given both programs and so downloads nothing."""

import os
import shutil
import tempfile
from contextlib import contextmanager

from selenium import webdriver

from tests.support.services import missing

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
)


@contextmanager
def chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        missing("Chromium, with its driver,", "apt-get install chromium chromium-driver")
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with tempfile.TemporaryDirectory(prefix="icebin-chromium-", ignore_cleanup_errors=True) as profile:
        # Chromium's sandbox does not start as root.
        for flag in (*_FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])):
            options.add_argument(flag)
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
            yield browser
