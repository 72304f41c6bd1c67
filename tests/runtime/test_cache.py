"""The cache keeps to its own folder, and its faults are the machine's."""

import errno
import os

import pytest

import ctmil
from ctmil import errors
from ctmil.runtime.cache import cache_path, cache_root, using_cache
from tests.tiny import write_squares, write_table

PSEUDONYM = "0123456789abcdef" * 2


def write_own_files(folder):
    earlier = set(folder.rglob("*"))
    for name in (
        f"images/{PSEUDONYM}/1.dcm",
        f"features/.partial-{PSEUDONYM}/a",
        "leases/1-a.lock",
    ):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text("mine")
    paths = [folder, *(set(folder.rglob("*")) - earlier)]
    for path in paths:
        path.chmod(0o755)
        os.utime(path, (1e9, 1e9))
    return lambda: [(p.stat().st_mode, p.is_file() and p.read_text()) for p in paths]


@pytest.mark.parametrize("used_before", [False, True])
def test_the_users_files_survive_pruning_and_clearing(tmp_path, monkeypatch, used_before):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path))
    monkeypatch.setenv("CTMIL_CACHE_GB", "0")
    if used_before:
        cache_path("summaries", 1).touch()
    state = write_own_files(tmp_path)
    before = state()
    with using_cache():
        (entry := cache_path("images", 1)).write_text("cached")
    ctmil.cache(clear=True)
    assert state() == before and not entry.exists()


def test_a_folder_that_only_has_the_caches_name_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path))
    state = write_own_files(cache_root())
    before = state()
    assert ctmil.cache().bytes_by_kind == {}
    with pytest.raises(ctmil.InputError, match=r"not made by ctmil.*CTMIL_CACHE"):
        ctmil.cache(clear=True)
    assert state() == before


def test_another_release_has_other_entries(monkeypatch):
    ours = cache_path("images", 1)
    monkeypatch.setattr("ctmil.runtime.cache._RELEASE", "99.0", raising=False)
    assert cache_path("images", 1) != ours


def test_no_scan_is_blamed_or_skipped_for_a_cache_that_cannot_be_made(tmp_path, monkeypatch):
    names = write_squares(tmp_path / "scans", [0, 1] * 5)
    labels = write_table(tmp_path / "t.csv", scan=names, bright=[0, 1] * 5)
    monkeypatch.setenv("CTMIL_CACHE", str(labels / "cache"))
    with pytest.raises(ctmil.InputError, match=r"cache cannot be written.*CTMIL_CACHE"):
        ctmil.check(tmp_path / "scans", labels, skip_unreadable=True)


def test_a_refused_write_is_the_machines_fault_only_inside_the_cache(tmp_path):
    with pytest.raises(errors.MachineError, match="Read-only"), using_cache():
        raise OSError(errno.EROFS, "Read-only file system", str(cache_path("images", 1)))
    with pytest.raises(OSError), using_cache():
        raise OSError(errno.EROFS, "Read-only file system", str(tmp_path / "out"))
