"""Tells masks from scans. A name raises the suspicion, and in doubt the pixels decide."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.volumes import read_label_volume

_FEW_LEVELS = 8
_JPEG_RINGING = 32


def masks_among(volumes: Sequence[Path], *, other_scans: bool) -> list[Path]:
    """Returns the masks among the volumes of a folder. `GT-017.nii` alone may be a patient."""
    named = [file for file in volumes if names.is_mask_name(file.name)]
    scans = [file for file in volumes if file not in named]
    if not named or not (scans or other_scans):
        return []
    numbers = {(), *(names.numbers_in(file.name) for file in scans)}
    stems = tuple(names.stem(file) + separator for file in scans for separator in "_-. ")
    return [
        file
        for file in named
        if (len(scans) <= 1 or names.numbers_in(file.name) in numbers)
        and (
            names.is_plain_mask_name(names.stem(file))
            or file.name.startswith(stems)
            or not shows_anatomy([file])
        )
    ]


def shows_anatomy(files: Sequence[Path]) -> bool:
    """Says whether the middle one of these images or volumes is a scan, and not a mask."""
    file = files[len(files) // 2]
    try:
        if names.kind_of(file) == "volume":
            volume = read_label_volume(file).values
            return not _is_flat(volume[:: max(len(volume) // 4, 1)])
        from ctmil.scans.formats.images import pages_of

        return not _is_flat(pages_of(file)[0])
    except InputError:
        return False


def _is_flat(values: NDArray[Any]) -> bool:
    """A mask has no negative values, and is made of areas of one value."""
    if values.min() < 0:
        return False
    marked = values[..., 1:] > 0
    if len(np.unique(values)) <= _FEW_LEVELS or not marked.any():
        return True
    bright = values[values > _JPEG_RINGING]
    if values.dtype == np.uint8 and bright.size and np.mean(bright > 255 - _JPEG_RINGING) > 0.9:
        return True
    return bool(np.mean((values[..., 1:] == values[..., :-1])[marked]) > 0.8)
