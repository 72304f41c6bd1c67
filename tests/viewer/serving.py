"""Serves a copy of a run on 127.0.0.1, and asks it as its page would."""

import json
import shutil
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from ctmil.viewer.corrections import Corrections
from ctmil.viewer.run import Run
from ctmil.viewer.server import serving


def copy_of(run, folder):
    return shutil.copytree(run.out, folder / "run")


@contextmanager
def client(folder, scans=None):
    run = Run(folder, scans)
    with serving(run, Corrections(run)) as served:
        yield Client(run, served)


class Client:
    def __init__(self, run, served):
        self.served, self.link, self.port = served, served.link, urlsplit(served.origin).port
        self.names = [entry.name for entry in run.index.entries]

    def ask(self, path, method="GET", body=None, token=None, **headers):
        """Returns the response, with its body as `content`."""
        token = self.served.guard.token if token is None else token
        connection = HTTPConnection("127.0.0.1", self.port)
        headers = {"Content-Type": "application/json", **headers}
        connection.request(method, path + f"?token={token}" * bool(token), body, headers)
        response = connection.getresponse()
        response.content = response.read()
        connection.close()
        return response

    def scan(self, name):
        return self._json(self.ask(f"/scans/{self.names.index(name)}"))

    def change(self, name, kind, **fields):
        body = json.dumps({"kind": kind, **fields})
        return self._json(self.ask(f"/scans/{self.names.index(name)}/changes", "POST", body))

    def undo(self, name):
        return self._json(self.ask(f"/scans/{self.names.index(name)}/changes", "DELETE"))

    def _json(self, response):
        """Returns a refusal as its text."""
        assert response.status in (200, 422), response.content
        return json.loads(response.content) if response.status == 200 else response.content.decode()
