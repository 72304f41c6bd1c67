"""The server names scans by their position in the run, so no request can name a file."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread
from typing import Any

import numpy as np
from flask import Flask, Response, abort, render_template, request
from jinja2 import ChoiceLoader, PackageLoader
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from ctmil.config.windows import NAMED_WINDOWS
from ctmil.errors import InputError
from ctmil.viewer.annotations import Change, clear_class
from ctmil.viewer.corrections import Corrections
from ctmil.viewer.guard import Guard
from ctmil.viewer.ranking import Ranking
from ctmil.viewer.run import Run

_ADDRESS = "127.0.0.1"
_BLOCK_SLICES = 8
_REQUEST_BYTES = 4096

type Json = dict[str, Any]


@dataclass(frozen=True)
class Served:
    origin: str
    guard: Guard

    @property
    def link(self) -> str:
        return f"{self.origin}/?token={self.guard.token}"

    def link_for_one_use(self) -> str:
        return f"{self.origin}/?ticket={self.guard.ticket()}"


@contextmanager
def serving(run: Run, corrections: Corrections, port: int = 0) -> Iterator[Served]:
    """Serves the run in other threads until the block ends. Port 0 stands for any free one."""
    app = Flask(__name__, static_folder=None)
    guard = Guard(app)
    _add_routes(app, run, corrections, guard.nonce)
    try:
        listener = socket.create_server((_ADDRESS, port))
    except OSError, OverflowError:
        raise InputError(
            f"Port {port} cannot be used. Give another, or leave out --port."
        ) from None
    with listener:
        server = make_server(
            _ADDRESS, port, app, threaded=True, request_handler=_Silent, fd=listener.fileno()
        )
        (thread := Thread(target=server.serve_forever, args=[0.05], daemon=True)).start()
        try:
            yield Served(f"http://{_ADDRESS}:{listener.getsockname()[1]}", guard)
        finally:
            server.shutdown()
            thread.join()


class _Silent(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """A log of the requests would hold the token."""


def _add_routes(app: Flask, run: Run, corrections: Corrections, nonce: str) -> None:
    index, ranking = run.index, Ranking(run.index)
    app.config["MAX_CONTENT_LENGTH"] = _REQUEST_BYTES
    app.jinja_env.loader = ChoiceLoader([*map(PackageLoader, ["ctmil.viewer", "ctmil.report"])])

    def row(number: int) -> Json:
        entry, changed = index.entries[number], any(corrections.counts(number))
        own = corrections.annotations(number) if changed else entry.given
        outlined = entry.outlined or any(one.boxes for one in own)
        return {
            **vars(ranking.row(entry, [one.label for one in own], outlined)),
            "changed": changed,
        }

    def state(number: int) -> Json:
        affected = [number, *corrections.sharing_label(number)]
        return {
            "rows": {one: row(one) for one in affected},
            "annotations": [vars(one) for one in corrections.annotations(number)],
            "steps": sum(len(corrections.steps(one)) for one in affected),
            "command": corrections.command,
        }

    @app.before_request
    def refuse_other_scans() -> None:
        if (request.view_args or {}).get("number", 0) >= len(index.entries):
            abort(404, "The run has no such scan.")

    @app.get("/")
    def page() -> str:
        data = {
            "palette": index.palette,
            "windows": NAMED_WINDOWS,
            "block_slices": _BLOCK_SLICES,
            "targets": [
                {
                    "name": t.name,
                    "classes": t.classes,
                    "outputs": t.outputs,
                    "clear": clear_class(t),
                }
                for t in index.targets
            ],
            "rows": [row(number) for number in range(len(index.entries))],
        }
        return render_template("view.html", data=data, nonce=nonce)

    @app.get("/scans/<int:number>")
    def scan(number: int) -> Json:
        return {"record": run.record(number), **state(number)}

    @app.get("/scans/<int:number>/pixels/<int:block>")
    def pixels(number: int, block: int) -> Response:
        run.record(number)  # refuses a scan that is not the run's
        values = run.scan(number).pixels[block * _BLOCK_SLICES :][:_BLOCK_SLICES]
        if values.dtype.kind == "f":
            values = np.rint(values).clip(-(2**15), 2**15 - 1)
        return Response(values.astype("<i2").tobytes(), mimetype="application/octet-stream")

    @app.post("/scans/<int:number>/changes")
    def change(number: int) -> Json:
        try:
            corrections.make(number, Change.model_validate(request.get_json()))
        except ValidationError:
            abort(400, "That is not a change that the viewer makes.")
        return state(number)

    @app.delete("/scans/<int:number>/changes")
    def undo(number: int) -> Json:
        corrections.undo(number)
        return state(number)

    @app.errorhandler(InputError)
    def refusal(error: InputError) -> Response:
        return Response(str(error), 422, mimetype="text/plain")

    @app.errorhandler(HTTPException)
    def failure(error: HTTPException) -> Response:
        return Response(error.description, error.code, mimetype="text/plain")
