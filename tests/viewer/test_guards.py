"""The server gives pixels only to its own page, on this machine."""

import json
import socket
from urllib.parse import urlsplit

import pytest

import ctmil
from tests.viewer.serving import client, copy_of

CHANGE = json.dumps({"kind": "label", "value": None})
REQUESTS = [
    ("/", "GET", None),
    ("/scans/0", "GET", None),
    ("/scans/0/pixels/0", "GET", None),
    ("/scans/0/changes", "POST", CHANGE),
    ("/scans/0/changes", "DELETE", None),
]


@pytest.fixture(scope="module")
def folder(tiny_run, tmp_path_factory):
    return copy_of(tiny_run, tmp_path_factory.mktemp("guards"))


@pytest.fixture(scope="module")
def own(folder):
    with client(folder) as own:
        yield own


def test_it_listens_on_loopback_alone(folder, monkeypatch):
    bound, bind = [], socket.socket.bind
    monkeypatch.setattr(socket.socket, "bind", lambda s, at: (bound.append(at[0]), bind(s, at)))
    with client(folder) as other:
        assert other.ask("/").status == 200
    assert bound == ["127.0.0.1"]


@pytest.mark.parametrize(
    "fault",
    [
        {"token": ""},
        {"token": "guess"},
        {"token": "%C3%A9"},
        {"Host": "clinic.example"},
        {"Host": "127.0.0.1.clinic.example"},
        {"Host": "localhost:80@clinic.example"},
        {"Origin": "https://clinic.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_wrong_token_host_or_origin_gets_nothing_and_changes_nothing(folder, own, fault):
    for request in REQUESTS:
        answer = own.ask(*request, **fault)
        assert answer.status == 403 and b"head0" not in answer.content
    assert not (folder / "corrections").exists()


def test_its_own_page_is_answered_also_through_a_forwarded_port(own):
    for host in (f"127.0.0.1:{own.port}", "localhost:9000"):
        answer = own.ask("/scans/0", Host=host, Origin=f"http://{host}")
        assert answer.status == 200 and answer.getheader("Cache-Control") == "no-store"
    assert answer.getheader("Content-Security-Policy").startswith("default-src 'none'")
    assert not answer.getheader("Access-Control-Allow-Origin") and not answer.getheader(
        "Set-Cookie"
    )


def test_the_link_for_the_browser_works_once_and_each_start_has_its_own_token(folder, own):
    path = f"/?{urlsplit(own.served.link_for_one_use()).query}"
    assert own.link.endswith(own.ask(path, token="").getheader("Location"))
    assert own.ask(path, token="").status == 403
    with client(folder) as other:
        assert other.ask("/", token=own.served.guard.token).status == 403


@pytest.mark.parametrize(
    "path",
    [
        "/scans.csv",
        "/model/model.json",
        "/static/view.css",
        "/scans/18",
        "/scans/-1",
        "/scans/../scans.csv",
        "/scans/%2e%2e%2fscans.csv",
        "/scans/0/pixels/..%2f..%2fconfig.toml",
    ],
)
def test_no_request_names_a_file(own, path):
    assert own.ask(path).status == 404


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "label", "value": 2},
        {"kind": "label", "value": -1},
        {"kind": "label", "target": 1},
        {"kind": "slice", "value": 1, "index": 6},
        {"kind": "draw", "value": 1, "edges": [5, 5, 64, 9]},
        {"kind": "draw", "value": 1, "edges": [9, 5, 5, 9]},
        {"kind": "draw", "value": 1, "edges": [0, 0, 1, 1]},
        {"kind": "=1+1"},
        ["label"],
        {"kind": "x" * 5000},
    ],
)
def test_a_change_that_does_not_fit_is_refused(folder, own, change):
    assert own.ask("/scans/0/changes", "POST", json.dumps(change)).status in (400, 413, 422)
    assert not (folder / "corrections").exists()


def test_a_port_in_use_is_named(folder, own):
    with pytest.raises(ctmil.InputError, match=f"Port {own.port} cannot be used"):
        ctmil.view(folder, port=own.port, no_browser=True)
