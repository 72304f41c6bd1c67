"""Lesions of known extent."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ctmil.errors import InputError
from ctmil.scans.phantoms.anatomy import Phantom
from ctmil.scans.scan import as_hounsfield

_DENSE_HU = {"head": (66, 82), "chest": (-20, 60)}
_LUCENT_HU = {"head": (2, 10), "chest": (-1010, -990)}
_RADIUS_FRACTION = (0.045, 0.085)


def plant_lesion(
    phantom: Phantom,
    slices: Iterable[int],
    *,
    dense: bool | None = None,
    radius_pixels: float | None = None,
    seed: int | np.random.Generator = 0,
) -> Phantom:
    """A copy with one lobed lesion in the organ, on exactly these slices.

    What is not given is drawn: denser or less dense than tissue, and 9 to 17% of the image across.
    """
    rng, chosen = np.random.default_rng(seed), sorted(set(slices))
    count, size, _ = phantom.organ.shape
    if not chosen or chosen[0] < 0 or chosen[-1] >= count:
        raise InputError(f"Cannot plant a lesion on slices {chosen}. Choose from 0 to {count - 1}.")
    dense = rng.random() < 0.5 if dense is None else dense
    radius = radius_pixels or max(rng.uniform(*_RADIUS_FRACTION) * size, 1.5)
    hu = rng.uniform(*(_DENSE_HU if dense else _LUCENT_HU)[phantom.anatomy])

    depth = ndimage.distance_transform_edt(phantom.organ[chosen].all(axis=0))
    row, column = rng.choice(np.argwhere(depth >= min(radius, 0.8 * depth.max())))
    y, x = np.mgrid[:size, :size] - np.array([row, column])[:, None, None]
    angle = np.arctan2(y, x)
    outline = 1 + sum(
        rng.uniform(0, 0.5 / lobes) * np.cos(lobes * angle + rng.uniform(0, 2 * np.pi))
        for lobes in (2, 3, 5)
    )

    pixels, lesion = phantom.scan.pixels.copy(), phantom.lesion.copy()
    for index, height in zip(chosen, np.linspace(-1, 1, len(chosen) + 2)[1:-1], strict=True):
        reach = radius * outline * np.sqrt(1 - 0.6 * height**2)
        cover = np.clip(reach - np.hypot(y, x) + 0.5, 0, 1) * phantom.organ[index]
        filling = rng.normal(hu, phantom.noise_hu, cover.shape)
        pixels[index] = as_hounsfield(np.rint(pixels[index] + cover * (filling - pixels[index])))
        lesion[index] |= cover >= 0.5
    return replace(phantom, scan=replace(phantom.scan, pixels=pixels), lesion=lesion)
