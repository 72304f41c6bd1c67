"""The largest input that is read, and the guard that turns a library's failure into a refusal."""

import errno
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from ctmil.errors import InputError, MachineError

MAX_SIDE = 4096
MAX_SLICES = 20_000
MAX_VOXELS = 2**32
MAX_HU = 50_000
"""Extended scales for metal end near 32,000; wrapped negative values begin near 60,000."""
MAX_DEFLATE_RATIO = 1032
"""No deflate stream expands further, so a file that claims more is cut short or false."""
MAX_PADDING_BYTES = 2**20

EXPORT_AGAIN = "Copy or export the scan again."

_MACHINE_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_grant: ContextVar[Callable[[int], None] | None] = ContextVar("grant", default=None)


def check_size(path: Path, slices: int, rows: int, columns: int) -> None:
    size = f"{slices} slice(s) of {rows}×{columns} pixels"
    if min(slices, rows, columns) < 1:
        raise InputError(f"{path}: claims {size}, which is empty. {EXPORT_AGAIN}")
    if max(rows, columns) > MAX_SIDE or slices > MAX_SLICES or slices * rows * columns > MAX_VOXELS:
        raise InputError(
            f"{path}: claims {size}, over the limit of {MAX_SIDE}×{MAX_SIDE} pixels, "
            f"{MAX_SLICES:,} slices and {MAX_VOXELS:,} voxels. If that is true, crop or resample "
            "the scan; otherwise export it again."
        )


def is_padding(excess: bytes, line_bytes: int) -> bool:
    """Says whether the bytes after the pixels are harmless, and not pixels that a false size hides.

    `line_bytes` is the least by which a false size could fall short.
    """
    return len(excess) <= MAX_PADDING_BYTES and (len(excess) < line_bytes or not any(excess))


def inflate(stream: BinaryIO, max_bytes: int, wbits: int = -zlib.MAX_WBITS) -> tuple[bytes, bool]:
    """Returns the start of a deflated stream, and whether that is all of it."""
    inflater = zlib.decompressobj(wbits)
    return inflater.decompress(stream.read(), max_bytes), inflater.eof


def reserve_memory(voxels: int, bytes_per_voxel: int = 2) -> None:
    """A reader calls this before it decodes a scan. It waits while read-ahead has no room.

    The voxels are counted twice, since converting or preparing them makes a copy.
    """
    if grant := _grant.get():
        grant(2 * voxels * bytes_per_voxel)


@contextmanager
def memory_granted_by(grant: Callable[[int], None]) -> Iterator[None]:
    """Inside, this thread's readers pass the bytes that they need to `grant`, which may block."""
    token = _grant.set(grant)
    try:
        yield
    finally:
        _grant.reset(token)


@contextmanager
def refusing(path: Path, cause: str) -> Iterator[None]:
    """Parsers fail on damaged bytes in every possible way, and may quote identifiers as they do."""
    try:
        yield
    except InputError, MachineError, MemoryError, ImportError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise MemoryError from None
        if isinstance(error, OSError) and error.errno in _MACHINE_FAULTS:
            raise MachineError(
                f"This machine failed while reading {path}: {error.strerror}. The scan is not at "
                "fault. Run the command again once that is mended."
            ) from None
        raise InputError(f"{path}: {cause} ({type(error).__name__}). {EXPORT_AGAIN}") from None
