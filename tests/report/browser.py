"""The system's Chromium, without a network. CHROMIUM names the program, and then it must be there."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PROGRAM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
SCREENS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 375, "height": 667}}
_QUIET = [f"--disable-{what}" for what in ("background-networking", "component-update", "sync", "quic", "gpu")]


@contextmanager
def chromium():
    """Gives an empty page."""
    with sync_playwright() as playwright:
        arguments = [*_QUIET, "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=shutil.which(PROGRAM) or PROGRAM, args=arguments)
        page = browser.new_page(viewport=SCREENS["laptop"], is_mobile=True, offline=True)
        page.set_default_timeout(120_000)  # other tests share the cores
        yield page
        browser.close()
