"""Opens pages in headless Chromium or Firefox."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.report.firefox import firefox_page

TINY = {
    "trunk.name": "resnet10t",
    "trunk.weights": "random",
    "preprocessing.size": 64,
    "training.epochs": 1,
    "validation.folds": 2,
    "validation.members": 1,
}


@contextmanager
def chromium_page(width, height, **options):
    """Yields the page, its console errors and the addresses that it has asked for."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    faults, requests = [], []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, chromium_sandbox=not as_root)
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: requests.append(request.url))
        yield page, faults, requests
        browser.close()


BROWSERS = {"chromium": chromium_page, "firefox": firefox_page}


@contextmanager
def browser(name="chromium", width=1280, height=800, **options):
    """Fails on a console error, and on a request for anything but a file or 127.0.0.1."""
    with BROWSERS[name](width, height, **options) as (page, faults, requests):
        page.requests = requests
        yield page
    assert not faults
    assert {urlsplit(url).hostname for url in requests} <= {None, "127.0.0.1"}


@contextmanager
def opened(report, width=1280, name="chromium", **options):
    """Fails too on any request but for the report itself."""
    with browser(name, width, **options) as page:
        page.goto(report.as_uri())
        if page.locator("#image").count():
            picture(page)
        yield page
    assert {url for url in page.requests if not url.startswith("data:")} <= {report.as_uri()}


def picture(page):
    page.wait_for_selector("#image[aria-busy=false]")
    return page.evaluate("document.querySelector('#image').toDataURL()")


def box_of(page, selector):
    return page.evaluate(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")


def drag(page, start, end, side=64):
    """Drags between the centres of two pixels of a square scan, given as row and column."""
    box = box_of(page, "#image")
    scale = min(box["width"], box["height"]) / side
    for (row, column), press in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(
            box["x"] + box["width"] / 2 + (column + 0.5 - side / 2) * scale,
            box["y"] + box["height"] / 2 + (row + 0.5 - side / 2) * scale,
        )
        press()
