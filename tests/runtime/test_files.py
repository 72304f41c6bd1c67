import os
import stat

import pytest
import torch

import ctmil
from ctmil import InputError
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
    assert stat.S_IMODE(cache_path("images", 1).parent.stat().st_mode) == 0o700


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
    for age, path in enumerate([*paths, mine := tmp_path / "images" / "mine.png"]):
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
