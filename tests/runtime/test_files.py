import errno
import os
import stat
import subprocess
import sys
import threading

import pytest
import torch

import ctmil
from ctmil import InputError
from ctmil.runtime import cache
from ctmil.runtime.cache import cache_path, prune, using_cache
from ctmil.runtime.files import atomic, claim
from ctmil.runtime.prefetch import prefetch
from ctmil.runtime.tensors import DamagedFileError, read_tensors, write_tensors


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError), atomic(tmp_path / "a") as partial:
        partial.write_text("half")
        raise OSError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_takes_only_its_own_job(tmp_path):
    with claim(tmp_path, "failed before writing"):
        pass
    with claim(tmp_path, "one"):
        (tmp_path / "result").touch()
        with pytest.raises(InputError, match="in use"), claim(tmp_path, "one"):
            pass
    with claim(tmp_path, "one"):
        pass
    with pytest.raises(InputError, match="other work"), claim(tmp_path, "two"):
        pass


def test_only_the_owner_enters_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path))
    tmp_path.chmod(0o755)
    (tmp_path / "features").mkdir()
    (tmp_path / "features").chmod(0o755)
    for kind in ("images", "features"):
        assert stat.S_IMODE(cache_path(kind, 1).parent.stat().st_mode) == 0o700


def test_what_a_killed_writer_left_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path / "cache"))
    program = (
        "import os, pathlib, sys; from ctmil.runtime.files import atomic; "
        "held = [atomic(pathlib.Path(name)) for name in sys.argv[1:]]; "
        "[block.__enter__().write_text('half') for block in held]; os._exit(0)"
    )
    files = [tmp_path / "out" / "a", cache_path("images", 1), cache_path("features", 1)]
    subprocess.run([sys.executable, "-c", program, *files], check=True)
    in_out, old, recent = (next(file.parent.iterdir()) for file in files)
    os.utime(old, (0, 0))
    with claim(tmp_path / "out", "job"), using_cache():
        pass
    assert [path.exists() for path in (in_out, old, recent)] == [False, False, True]


def test_a_refused_write_of_tensors_keeps_its_cause_and_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    write_tensors(tmp_path / "t", {}, "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            write_tensors(tmp_path / "t", {"a": torch.zeros(1000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path))
    assert [read_tensors(path).details for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("damage", [lambda b: b[:-5], lambda b: b[:-1] + b"\x01", lambda b: b""])
def test_damaged_tensors_are_noticed(tmp_path, damage):
    path = tmp_path / "t"
    write_tensors(path, {"a": torch.zeros(9)}, [1])
    assert read_tensors(path).details == [1]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DamagedFileError):
        read_tensors(path)


def test_prefetch_keeps_order_and_reads_only_a_little_ahead():
    started = []
    for taken, value in enumerate(prefetch(lambda i: started.append(i) or i, range(30), ahead=2)):
        assert value == taken and len(started) <= taken + 3


def test_the_cache_drops_the_longest_unused_but_nothing_in_use_or_foreign(tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path))
    monkeypatch.setenv("CTMIL_CACHE_GB", "2.5e-6")
    paths = [cache_path("images", number) for number in range(4)]
    for age, path in enumerate([*paths, mine := paths[0].with_name("mine.png")]):
        path.write_bytes(bytes(1000))
        os.utime(path, (100 - age, 100 - age))
    with using_cache():
        cache_path("images", 3)
    assert [path.exists() for path in paths] == [True, False, False, True]
    with using_cache():
        cache_path("images", 3)
        prune(0)
        assert ctmil.cache().bytes_by_kind == {"images": 1000}
    assert ctmil.cache(clear=True).bytes_by_kind == {} and mine.exists()


def test_no_job_begins_while_the_cache_is_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("CTMIL_CACHE", str(tmp_path))
    begun = threading.Event()

    def job():
        with using_cache():
            begun.set()

    def start_a_job():
        monkeypatch.setattr(cache, "entries", list)
        other.start()
        assert not begun.wait(0.3)
        return []

    other = threading.Thread(target=job)
    monkeypatch.setattr(cache, "entries", start_a_job)
    prune(0)
    other.join()
    assert begun.is_set()
