"""The cache keeps work between runs, in a marked folder that ctmil alone fills."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, get_args

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path

from ctmil.errors import InputError, MachineError
from ctmil.runtime.files import fingerprint, remove_partials, require_shared
from ctmil.runtime.ranks import ranks

Kind = Literal["summaries", "images", "features", "encoders", "sheets"]

_RELEASE = version("ctmil")
# Raise this when, within a release, the same scan and settings come to give other entries.
_VERSION = 2
_MARK = ".ctmil-cache"
_DEFAULT_LIMIT_GB = 50
# File times can lag the clock, and some file systems round them to seconds.
_CLOCK_SLACK_SECONDS = 2
# Summaries and sheets are written without a lease, but in far less time than this.
_WRITING_SECONDS = 60


@dataclass(frozen=True)
class Entry:
    path: Path
    size_bytes: int
    last_used: float


def cache_root() -> Path:
    """The cache lies one level below CTMIL_CACHE, which may hold the user's own files too."""
    place = os.environ.get("CTMIL_CACHE") or user_cache_path("ctmil")
    return Path(place).expanduser() / "ctmil-cache"


def limit_bytes() -> float:
    text = os.environ.get("CTMIL_CACHE_GB") or str(_DEFAULT_LIMIT_GB)
    try:
        return float(text) * 1e9
    except ValueError:
        raise InputError(f"CTMIL_CACHE_GB is {text!r}. Set it to a number of gigabytes.") from None


def cache_path(kind: Kind, *key: Any) -> Path:
    """Returns the place of one entry, which counts as used from now."""
    path = _folder(kind) / fingerprint(_RELEASE, _VERSION, *key)
    with suppress(OSError):
        os.utime(path)
    return path


@contextmanager
def using_cache() -> Iterator[None]:
    """Keeps the entries used inside from being pruned, and afterwards prunes to the limit."""
    with _blaming_the_machine(), ranks().hold(_leased()):
        require_shared(cache_root(), "CTMIL_CACHE")
        yield


@contextmanager
def _leased() -> Iterator[None]:
    limit = limit_bytes()
    lease = _folder("leases") / f"{time.time() - _CLOCK_SLACK_SECONDS:.0f}-{uuid.uuid4().hex}.lock"
    with ExitStack() as held:
        with _turn():
            held.enter_context(FileLock(lease))
        yield
    prune(limit)


def entries() -> list[Entry]:
    """Lists what ctmil named in its marked folder. Nothing else is ever removed."""
    found = []
    for kind in get_args(Kind) if os.access(cache_root() / _MARK, os.F_OK) else ():
        for path in (cache_root() / kind).glob("[0-9a-f]" * 32):
            with suppress(OSError):
                size = sum(file.stat().st_size for file in [path, *path.glob("*")])
                found.append(Entry(path, size, path.stat().st_mtime))
    return found


def prune(limit: float) -> None:
    """Removes the longest unused entries first, but none that a running job has used."""
    with _blaming_the_machine(), _turn():
        _prune(limit)


def _turn() -> BaseFileLock:
    """A job that began during pruning would lose entries that it had already found."""
    return FileLock(_folder("leases") / "turn.lock")


def _prune(limit: float) -> None:
    found, in_use_since = entries(), _oldest_lease()
    for kind in get_args(Kind):
        remove_partials(cache_root() / kind, min(in_use_since, time.time() - _WRITING_SECONDS))
    excess = sum(entry.size_bytes for entry in found) - limit
    for entry in sorted(found, key=lambda entry: entry.last_used):
        if excess <= 0 or entry.last_used >= in_use_since:
            break
        if entry.path.is_dir():
            shutil.rmtree(entry.path, ignore_errors=True)
        else:
            entry.path.unlink(missing_ok=True)
        excess -= entry.size_bytes


def _oldest_lease() -> float:
    starts = [float("inf")]
    for lease in (cache_root() / "leases").glob("[0-9]*-*.lock"):
        try:
            with FileLock(lease, blocking=False):
                pass
            lease.unlink(missing_ok=True)
        except Timeout:
            starts.append(float(lease.name.partition("-")[0]))
    return min(starts)


def _folder(name: str) -> Path:
    """Makes a folder in the cache. Entries hold patients' pixels, so only the owner may enter."""
    root = cache_root()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The mark is sought after the contents, because another run may be making both right now.
        if not any(root.iterdir()):
            (root / _MARK).touch()
        if not (root / _MARK).exists():
            raise MachineError(
                f"{root} holds files but was not made by ctmil, which leaves it alone. "
                "Set CTMIL_CACHE to another folder."
            )
        (root / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise _unwritable(error.strerror) from None
    if not os.access(root / name, os.W_OK):
        raise _unwritable("it is read-only")
    return root / name


@contextmanager
def _blaming_the_machine() -> Iterator[None]:
    """Turns a failure on the cache's files into a MachineError. A full disk has its own message."""
    try:
        yield
    except OSError as error:
        ours = Path(str(error.filename)).is_relative_to(cache_root())
        if not ours or error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise _unwritable(error.strerror) from None


def _unwritable(cause: str | None) -> MachineError:
    return MachineError(
        f"{cache_root()}: the cache cannot be written ({cause}). "
        "Set CTMIL_CACHE to a folder that you can write to."
    )
