"""The largest input that is read, and the guard that turns a library's failure into a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctmil.errors import InputError

MAX_SIDE = 4096
MAX_SLICES = 20_000
MAX_VOXELS = 2**32
MAX_HU = 50_000
"""Extended scales for metal end near 32,000; wrapped negative values begin near 60,000."""
MAX_DEFLATE_RATIO = 1032
"""No deflate stream expands further, so a file that claims more is cut short or false."""

EXPORT_AGAIN = "Copy or export the scan again."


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


@contextmanager
def refusing(path: Path, cause: str) -> Iterator[None]:
    """Parsers fail on damaged bytes in every possible way, and may quote identifiers as they do."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path}: does not fit in memory. Crop or resample the scan.") from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    except Exception as error:
        raise InputError(f"{path}: {cause} ({type(error).__name__}). {EXPORT_AGAIN}") from None
