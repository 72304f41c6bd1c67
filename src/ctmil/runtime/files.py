"""Files appear whole, and only in folders that hold nobody else's work."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from ctmil.errors import InputError
from ctmil.runtime.ranks import ranks

_MARK = ".ctmil-job"
_LOCK = ".ctmil-lock"
_PARTIAL = ".partial-"


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields a place to write in, whose contents move into `folder` if the block succeeds."""
    stage = folder / f"{_PARTIAL}{uuid.uuid4().hex}"
    try:
        stage.mkdir(parents=True)
        yield stage
        for path in list(stage.iterdir()):
            path.replace(folder / path.name)
    except OSError as error:
        # A failed write names no file, or else one that the user has never heard of.
        if error.errno and Path(error.filename or stage).is_relative_to(stage):
            error.filename = str(folder)
        raise
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which replaces `path` only when the block succeeds."""
    with staged(path.parent) as stage:
        yield stage / path.name


def remove_partials(folder: Path, before: float = float("inf")) -> None:
    """Removes what killed processes were writing, if it was last touched `before` this time."""
    for stage in list(folder.rglob(_PARTIAL + "[0-9a-f]" * 32)):
        with suppress(OSError):
            if stage.stat().st_mtime < before:
                shutil.rmtree(stage)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    plain = to_jsonable_python(value, inf_nan_mode="null")
    write_text(path, json.dumps(plain, indent=1, ensure_ascii=False) + "\n")


def fingerprint(*parts: Any) -> str:
    """Returns a short name for these values, which may be pydantic models or data classes."""
    text = json.dumps(parts, default=to_jsonable_python, sort_keys=True)
    return xxhash.xxh3_128_hexdigest(text.encode())


def refuse_if_taken(folder: Path, job: str | None = None) -> None:
    """Without a job's fingerprint this is the early test, which any ctmil output passes."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    if all(path.name.startswith((".ctmil-", _PARTIAL, ".DS_Store")) for path in folder.iterdir()):
        return
    mark = folder / _MARK
    if not mark.is_file():
        raise InputError(
            f"{folder} holds other work, which ctmil never overwrites. "
            "Give --out a new or empty folder."
        )
    if job not in (None, mark.read_text()):
        raise InputError(
            f"{folder} holds other work: a run of another command or release of ctmil, or with "
            "other scans, labels, weights or settings. To resume that run, give it what it had. "
            "To start afresh, give --out a new folder."
        )


@contextmanager
def claim(folder: Path, job: str) -> Iterator[None]:
    """Holds an output folder that is new, empty, or from this very job in this very release."""
    job = fingerprint(version("ctmil"), job)
    ranks().agree(job, "The ranks have different scans, labels or settings. Give all the same.")
    with ranks().hold(_locked(folder, job)):
        require_shared(folder, "--out")
        yield


def require_shared(folder: Path, option: str) -> None:
    """Every rank has to find there what the first one writes."""
    if ranks().count == 1:
        return
    with ExitStack() as stack:
        sign = ranks().on_rank_zero(lambda: stack.enter_context(staged(folder)))
        ranks().agree(
            sign.parent == folder and sign.is_dir(),
            f"{folder}: not every rank sees the same folder here. Give {option} one path on a "
            "file system that all the machines share.",
        )


@contextmanager
def _locked(folder: Path, job: str) -> Iterator[None]:
    refuse_if_taken(folder, job)
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"{folder} is in use by another run. Give --out another.") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}).") from None
    try:
        refuse_if_taken(folder, job)
        remove_partials(folder)
        write_text(folder / _MARK, job)
        yield
    finally:
        lock.release()
