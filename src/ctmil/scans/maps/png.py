"""Maps as pictures."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ctmil.errors import InputError, nearest
from ctmil.scans.maps.checking import Draw, checked
from ctmil.scans.scan import Scan
from ctmil.scans.threads import map_indices

_MAX_OPACITY = 0.7


def write_png_overlays(
    scan: Scan,
    maps: ArrayLike | Draw,
    folder: Path | str,
    *,
    window: tuple[float, float] | None,
    colours: str = "inferno",
) -> list[Path]:
    """Writes `<slice number>.png` for every slice, pixel for pixel as in `Scan.pixels`.

    `window` is (level, width) in HU; None takes the header's, and 8-bit scans need none.
    Opacity grows with the map, so a slice without evidence stays grey.
    """
    from matplotlib import colormaps

    map_of, folder = checked(scan, maps), Path(folder)
    if colours not in colormaps:
        raise InputError(f"There is no colour map {colours!r}. {nearest(colours, colormaps)}")
    window = (window or scan.header_window) if scan.hounsfield else (127.5, 255)
    if window is None or window[1] <= 0:
        raise InputError(f"{scan.name}: give a window (level, width) in which to show the slices.")
    level, width = window
    levels = np.linspace(0, 1, 256)
    opacity = (_MAX_OPACITY * levels)[:, None, None]
    heat = colormaps[colours](levels)[:, None, :3]
    blends = np.rint(255 * (opacity * heat + (1 - opacity) * levels[:, None])).astype(np.uint8)
    folder.mkdir(parents=True, exist_ok=True)

    def write(index: int) -> Path:
        grey = ((scan.pixels[index].astype(np.float32) - level) / width + 0.5).clip(0, 1)
        hot, bright = np.rint(255 * np.stack([map_of(index), grey])).astype(np.uint8)
        path = folder / f"{scan.slice_numbers[index]}.png"
        Image.fromarray(blends[hot, bright]).save(path, compress_level=1)
        return path

    return map_indices(write, len(scan.pixels))
