"""Files that appear whole, in folders that hold nobody else's work."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout
from pydantic_core import to_jsonable_python

from ctmil.errors import InputError

_MARK = ".ctmil-job"
_LOCK = ".ctmil-lock"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A name to write to, which replaces `path` only when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    plain = to_jsonable_python(value, inf_nan_mode="null")
    write_text(path, json.dumps(plain, indent=1, ensure_ascii=False) + "\n")


def fingerprint(*parts: Any) -> str:
    """A short name for these values, which may be pydantic models or data classes."""
    text = json.dumps(parts, default=to_jsonable_python, sort_keys=True)
    return xxhash.xxh3_128_hexdigest(text.encode())


def refuse_if_taken(folder: Path, job: str | None = None) -> None:
    """Without a job's fingerprint this is the early test, which any ctmil output passes."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    if all(path.name.startswith((".ctmil-", ".DS_Store")) for path in folder.iterdir()):
        return
    mark = folder / _MARK
    if not mark.is_file() or job not in (None, mark.read_text()):
        raise InputError(
            f"{folder} holds other work (other files, data or settings), which ctmil never "
            "overwrites. Give --out a new or empty folder."
        )


@contextmanager
def claim(folder: Path, job: str) -> Iterator[None]:
    """Holds an output folder that is new, empty, or from this very job."""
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
        (folder / _MARK).write_text(job)
        yield
    finally:
        lock.release()
