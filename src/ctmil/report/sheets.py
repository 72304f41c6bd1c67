"""A sheet shows many small images on one page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ctmil.runtime.files import atomic

_CAPTION_PIXELS = 28


def write_sheet(
    path: Path, tiles: Sequence[tuple[str, NDArray[np.uint8]]], columns: int, side: int
) -> None:
    """Each tile is a caption and a grey square image."""
    rows = -(-len(tiles) // columns)
    sheet = Image.new("L", (columns * (side + 2), rows * (side + _CAPTION_PIXELS)), 48)
    for index, (caption, pixels) in enumerate(tiles):
        tile = Image.new("L", (side, side + _CAPTION_PIXELS), 48)
        tile.paste(Image.fromarray(pixels).resize((side, side)), (0, _CAPTION_PIXELS))
        ImageDraw.Draw(tile).text((2, 2), caption, fill=255, spacing=1)
        sheet.paste(tile, (index % columns * (side + 2), index // columns * tile.height))
    with atomic(path) as partial:
        sheet.save(partial)
