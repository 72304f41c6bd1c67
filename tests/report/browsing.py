"""Opens reports in headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest

TINY = {
    "trunk.name": "resnet10t",
    "trunk.weights": "random",
    "preprocessing.size": 64,
    "training.epochs": 1,
    "validation.folds": 2,
    "validation.members": 1,
}


@contextmanager
def opened(report, width=1280):
    """Fails on a console error, and on any request but for the page itself."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    faults, requests = [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, chromium_sandbox=not as_root)
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        if page.locator("#image").count():
            picture(page)
        yield page
        browser.close()
    assert not faults
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


def picture(page):
    page.wait_for_selector("#image[aria-busy=false]")
    return page.eval_on_selector("#image", "canvas => canvas.toDataURL()")
