"""Arrays of features that the user made from each slice, which stand in for a scan's pixels."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.scan import Acquisition
from ctmil.scans.source import ScanSource, existing
from ctmil.scans.summary import Embedded, ScanSummary
from ctmil.wording import natural_order

Inputs = Path | str | Mapping[Any, ArrayLike]
"""A path to scans or to embeddings, or else embeddings by the name of their scan."""

# Standardising sums squares in float32.
_LARGEST = 1e15


def find_embeddings(given: Inputs) -> list[ScanSource]:
    """In natural order of their names. There are none if `given` is a path to scans."""
    if isinstance(given, Mapping):
        return _named(given, Path())
    if not isinstance(given, Path | str):
        raise InputError(
            f"Give a path, or a mapping from each scan's name to its embeddings, and not a "
            f"{type(given).__name__}."
        )
    path = existing(given)
    files, folders = names.contents(path) if path.is_dir() else ([path], [])
    if files == [path] and path.suffix.lower() == ".npz":
        with _opening(path), np.load(path, allow_pickle=False) as archive:
            return _named(dict(archive), path)
    arrays = [file for file in files if file.suffix.lower() == ".npy"]
    rest = [file for file in set(files) - set(arrays) if names.kind_of(file) != "other"]
    # A stray array does not turn a folder of scans into one of embeddings.
    if len(arrays) <= len(rest) + len(folders):
        return []
    return _distinct([ScanSource(file.stem, file, (), (file.name,), file) for file in arrays])


def read_embeddings(given: Path | str | ArrayLike | None, name: object) -> NDArray[np.float32]:
    """A checked copy, as [slice, row, column, feature]. Refusals start with `name`."""
    with _opening(name):
        if isinstance(given, Path | str):
            with Path(given).open("rb") as file:
                given = np.lib.format.read_array(file, allow_pickle=False)
        elif hasattr(given, "detach"):
            given = given.detach().cpu().float()  # type: ignore[union-attr]
        values = np.asarray(given)
    if _is_ct(values):
        raise InputError(
            f"{name}: an array of shape {values.shape} looks like a CT volume, not embeddings. A "
            "bare array has no orientation or spacing, so save each volume as NIfTI with its "
            "affine. Embeddings are [slice, feature] or [slice, row, column, feature]."
        )
    if values.dtype.kind not in "fiub" or values.ndim not in (2, 4) or not values.size:
        raise InputError(
            f"{name}: the embeddings have shape {values.shape} and type {values.dtype}. Give "
            "numbers as [slice, feature] or [slice, row, column, feature]."
        )
    if len(bad := np.argwhere(~(np.abs(values, dtype=np.float64) < _LARGEST))):
        raise InputError(
            f"{name}: slice {bad[0, 0]} of the embeddings holds {values[tuple(bad[0])]}. "
            "Compute them again, in float32 if they overflowed."
        )
    values = values.astype(np.float32, order="C")
    return values[:, None, None] if values.ndim == 2 else values


def _is_ct(values: NDArray[Any]) -> bool:
    """Says whether it has a volume's three axes, or else whole numbers with much air among them."""
    if values.ndim == 3:
        return True
    if values.dtype.kind not in "if" or not values.size:
        return False
    some = values.flat[:: max(values.size // 1009, 1)]
    return bool(np.mean((some > -1100) & (some < -900)) > 0.1 and (some == some.round()).all())


def summarise_embeddings(
    source: ScanSource, values: NDArray[np.float32], scan: ScanSummary | None
) -> ScanSummary:
    """Without the `scan`, the embeddings' cells stand in for its pixels."""
    slices, rows, columns, features = values.shape
    digest = xxhash.xxh3_128(str(values.shape).encode())
    digest.update(values.data)
    embedded = Embedded(content_hash=digest.hexdigest(), shape=(rows, columns, features))
    if scan is None:
        return ScanSummary(
            content_hash=embedded.content_hash,
            shape=(slices, rows, columns),
            hounsfield=False,
            slice_numbers=tuple(range(slices)),
            sop_instance_uids=None,
            pixel_spacing_mm=None,
            slice_gap_mm=None,
            header_window=None,
            acquisition=Acquisition(),
            patient_key=None,
            notes=(),
            tissue=None,
            anatomy="unknown",
            embedded=embedded,
        )
    if scan.shape[0] != slices:
        raise InputError(
            f"{source.path}: the scan has {scan.shape[0]} slices, and its embeddings {slices}. "
            "Give one for each slice of `ctmil.read_scan(path).pixels`, in that order."
        )
    return scan.model_copy(update={"embedded": embedded})


def describe_shape(shape: tuple[int, int, int]) -> str:
    rows, columns, features = shape
    return f"{rows}×{columns} cells of " * (rows * columns > 1) + f"{features:,} features"


def _named(arrays: Mapping[Any, ArrayLike], root: Path) -> list[ScanSource]:
    if not arrays:
        raise InputError("The embeddings are empty. Give an array for each scan, by its name.")
    # A source whose `embeddings` were None would pass for a scan.
    return _distinct(
        [
            ScanSource(str(name), root / str(name), (), (), () if values is None else values)
            for name, values in arrays.items()
        ]
    )


def _distinct(sources: list[ScanSource]) -> list[ScanSource]:
    name, count = Counter(source.name for source in sources).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} of the embeddings are named {name!r}. Keep one.")
    return sorted(sources, key=lambda source: natural_order(source.name))


@contextmanager
def _opening(name: object) -> Iterator[None]:
    """NumPy and zipfile fail on damaged bytes in many ways."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"{name}: not an array of numbers ({str(error)[:120]}). Give every slice the same "
            "width, and save plain arrays with numpy.save or numpy.savez."
        ) from None
