"""Drives Firefox through WebDriver BiDi, with the few calls of Playwright that the tests use.

Playwright itself needs its own build of Firefox, and these tests take the one that is installed.
"""

import itertools
import json
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

_KEYS = {"ArrowLeft": "\ue012", "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015"}
_PATIENCE_SECONDS = 60


@contextmanager
def firefox_page(width, height):
    """Yields the page, its console errors and the addresses that it has asked for."""
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("no firefox on PATH")
    from websocket import create_connection

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Remote control also switches off updates and telemetry. Offline, only loopback works.
        flags = ["--headless", "--offline", "--profile", profile, "--remote-debugging-port=0"]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen([firefox, *flags], stdout=quiet, stderr=quiet)
        try:
            announcement = Path(profile) / "WebDriverBiDiServer.json"
            port = json.loads(_until(lambda: announcement.exists() and announcement.read_text()))
            address = f"ws://127.0.0.1:{port['ws_port']}/session"
            page = Page(create_connection(address, _PATIENCE_SECONDS, suppress_origin=True))
            page.set_viewport_size({"width": width, "height": height})
            yield page, page.faults, page.requests
        finally:
            process.terminate()
            process.wait()


def _until(condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "Firefox never got there."
        time.sleep(0.05)
    return value


class Page:
    def __init__(self, connection):
        self._connection, self._numbers = connection, itertools.count()
        self.faults, self.requests = [], []
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self._call("session.subscribe", events=events, contexts=[self._context])
        self.keyboard = SimpleNamespace(press=self._press)
        self.mouse = SimpleNamespace(
            move=lambda x, y: self._act("pointer", {"type": "pointerMove", "x": x, "y": y}),
            down=lambda: self._act("pointer", {"type": "pointerDown", "button": 0}),
            up=lambda: self._act("pointer", {"type": "pointerUp", "button": 0}),
        )

    def set_viewport_size(self, size):
        self._call("browsingContext.setViewport", context=self._context, viewport=size)

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        answer = self._call(
            "script.evaluate",
            expression=f"(async () => JSON.stringify((await ({expression})) ?? null))()",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def wait_for_selector(self, selector):
        _until(lambda: self.evaluate(f"!!document.querySelector({json.dumps(selector)})"))

    def inner_text(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).innerText")

    def click(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'nearest'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect()")
        self.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        self.mouse.down()
        self.mouse.up()

    def _press(self, key):
        self._act("key", *({"type": t, "value": _KEYS.get(key, key)} for t in ("keyDown", "keyUp")))

    def _act(self, kind, *actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._call("input.performActions", context=self._context, actions=[source])

    def _call(self, method, **params):
        number = next(self._numbers)
        self._connection.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._connection.recv())).get("id") != number:
            event = message["params"]
            if message["method"] == "network.beforeRequestSent":
                self.requests.append(event["request"]["url"])
            elif event["level"] == "error":
                self.faults.append(event["text"])
        assert message["type"] == "success", message
        return message["result"]
