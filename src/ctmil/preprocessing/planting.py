"""Made-up lesions in real slices, from which a network learns what "unlike its tissue" means.

A lesion is a patch of an organ that is denser or less dense than the rest: a lump within it, or a
layer along its edge. An organ is a large region that the first window shows in shades of grey.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from ctmil.config.windows import Window
from ctmil.preprocessing.placement import Floats

_GREY = (20, 217)
_LEAST_ORGAN = 0.025
"""Of the image."""
_CONTRASTS = ((0.12, 0.5), (-0.35, -0.12))
"""Of the first window's width: denser, then less dense."""
_DENSER_SHARE = 0.65
_LAYER_SHARE = 0.45
_SIDE = 256
"""Shapes are drawn on an image of this side, and their sizes are in its pixels."""


@dataclass(frozen=True)
class Planted:
    image: NDArray[np.uint8]
    """[channel, size, size]"""
    masks: Floats
    """[2, size, size], from 0 to 1: where it was made denser, and where less dense."""


def plant(image: NDArray[np.uint8], windows: Sequence[Window], rng: np.random.Generator) -> Planted:
    """A slice that shows no organ comes back as it was, with empty masks."""
    size = image.shape[-1]
    masks = np.zeros((2, size, size), np.float32)
    organ = _pick_organ(_resized(image[0].astype(np.float32), _SIDE), rng)
    if organ is None:
        return Planted(image, masks)
    grain = 0.2 * _noise(9, rng) + 0.12 * rng.random() * _noise(32, rng)
    kind = int(rng.random() > _DENSER_SHARE)
    masks[kind] = _resized(_outline(organ, grain, rng), size)
    change = masks[kind] * rng.uniform(*_CONTRASTS[kind]) * (1 + 0.6 * _resized(grain, size))
    before = image[0] / np.float32(255)
    changes = [change] + [
        _seen_in(other, before + change, windows[0]) - _seen_in(other, before, windows[0])
        for other in windows[1:]
    ]
    return Planted((image + 255 * np.stack(changes)).round().clip(0, 255).astype(np.uint8), masks)


def _pick_organ(grey: Floats, rng: np.random.Generator) -> NDArray[np.bool_] | None:
    cores, _ = ndimage.label(ndimage.minimum_filter((grey > _GREY[0]) & (grey < _GREY[1]), 4))
    areas = np.bincount(cores.ravel()).astype(float)
    areas[0] = 0
    # In a lung window the air around the patient is grey too, and it reaches the corners.
    areas[cores[[3, 3, -4, -4], [3, -4, 3, -4]]] = 0
    areas[areas < _LEAST_ORGAN * grey.size] = 0
    if not areas.any():
        return None
    return np.asarray(
        ndimage.maximum_filter(cores == rng.choice(len(areas), p=areas / areas.sum()), 6)
    )


def _outline(organ: NDArray[np.bool_], grain: Floats, rng: np.random.Generator) -> Floats:
    depth = ndimage.distance_transform_edt(organ).astype(np.float32)
    layer = rng.random() < _LAYER_SHARE
    centre = rng.choice(np.argwhere(organ & (depth < 3) if layer else depth >= 3))
    down, across = (np.indices(organ.shape) - centre[:, None, None]).astype(np.float32)
    if layer:
        reach, thickness = rng.uniform(12, 70), _log_uniform(3, 20, rng)
        inside = thickness * (1 - (down**2 + across**2) / reach**2 + grain) - depth
    else:
        radius, stretch, angle = (
            _log_uniform(3, 28, rng),
            rng.uniform(1, 2.5),
            rng.uniform(0, np.pi),
        )
        along = (across * np.cos(angle) + down * np.sin(angle)) / stretch
        beside = (down * np.cos(angle) - across * np.sin(angle)) * stretch**0.5
        inside = (radius * (1 + 1.5 * grain) - np.hypot(along, beside)) / rng.uniform(0.5, 2)
    return np.asarray(organ * (1 + np.tanh(inside / 2)) / 2, np.float32)


def _seen_in(window: Window, grey: Floats, source: Window) -> Floats:
    hounsfield = source.level + (grey - 0.5) * source.width
    return np.asarray(((hounsfield - window.level) / window.width + 0.5).clip(0, 1))


def _noise(cells: int, rng: np.random.Generator) -> Floats:
    return _resized(rng.standard_normal((cells, cells), np.float32), _SIDE)


def _resized(values: Floats, side: int) -> Floats:
    return np.asarray(Image.fromarray(values).resize((side, side), Image.Resampling.BILINEAR))


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(low * (high / low) ** rng.random())
