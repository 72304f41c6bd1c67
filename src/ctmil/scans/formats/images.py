"""Stacks of PNG, JPEG, TIFF or BMP slices."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.scans import names, units
from ctmil.scans.limits import check_size, refusing, reserve_memory
from ctmil.scans.numbering import WINDOW_FOLDERS, Stack, stacks_in, without_masks
from ctmil.scans.scan import Notes, Scan, as_hounsfield
from ctmil.scans.threads import map_indices
from ctmil.wording import listing

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_DAMAGED = "the image is truncated or damaged"
_COLOUR_LEVELS = 12
_MASK_LEVELS = 4
_SLICE_LEVELS = 16


def read_images(
    name: str, path: Path, files: Sequence[Path], reading: Reading, notes: Notes
) -> Scan:
    stack = _choose_stack(path, files, reading.series, notes)
    for (a, number), (b, following) in pairwise(zip(stack.files, stack.numbers, strict=True)):
        if number == following:
            raise InputError(f"{b}: has the same slice number as {a.name}. Remove one of them.")
    shape = _common_shape(stack.files)
    check_size(path, *shape)
    reserve_memory(math.prod(shape))
    pages = map_indices(lambda index: pages_of(stack.files[index]), len(stack.files))
    images = [image for file in pages for image in file]
    numbers = stack.numbers if len(images) == len(pages) else tuple(range(len(images)))
    if len(images) == len(pages) and (masks := _masks_among(images)):
        notes.warn(
            f"Left out {listing((stack.files[i] for i in masks), 4)}: two-valued, like a mask."
        )
        images = [image for i, image in enumerate(images) if i not in masks]
        numbers = tuple(number for i, number in enumerate(numbers) if i not in masks)
    steps = np.diff(numbers)
    if steps.size and steps.max() > steps.min():
        notes.warn(f"The numbers jump after slice {numbers[steps.argmax()]}: some may be missing.")
    pixels = _in_units(path, images, reading.offset, notes)
    return Scan(
        pixels,
        hounsfield=pixels.dtype != np.uint8,
        name=name,
        slice_numbers=numbers,
        notes=notes.all,
        warnings=notes.warnings,
    )


def _choose_stack(path: Path, files: Sequence[Path], wanted: str | None, notes: Notes) -> Stack:
    stacks = stacks_in(without_masks(files, path))
    stacks = [stack for stack in stacks if len(stack.files) > 1] or stacks
    if len(stacks) > 1:
        stacks = [stack for stack in stacks if not _shows_masks(stack)] or stacks
    labels = [_label(stack, path) for stack in stacks]
    if len(stacks) > 1 or names.is_series_like(labels[0], wanted):
        folded = [label.casefold() for label in labels]
        preferred = WINDOW_FOLDERS if wanted is None else (wanted.casefold(),)
        known = wanted is not None or set(folded) <= set(WINDOW_FOLDERS)
        choice = next((label for label in preferred if known and folded.count(label) == 1), None)
        if choice is None and wanted is not None:
            raise InputError(
                f"{path}: no set of images is called {wanted!r} (--series). It holds "
                f"{listing(labels, 8)}. Choose one of these, or leave this scan out."
            )
        if choice is None:
            raise InputError(
                f"{path}: holds {len(stacks)} sets of images ({listing(labels, 4)}), not one "
                "numbered stack. Number the slices, give each scan its own folder, or choose with "
                "--series."
            )
        stacks = [stacks[folded.index(choice)]]
        if len(labels) > 1:
            notes.tell(f"Read {choice} out of {listing(labels, 4)}. Choose another with --series.")
    chosen = set(stacks[0].files)
    if others := [file for file in files if file not in chosen]:
        notes.tell(
            f"Left out {listing(others, 4)}: masks or other images, not slices of the stack."
        )
    return stacks[0]


def _label(stack: Stack, root: Path) -> str:
    folder = stack.files[0].parent
    return folder.name if folder != root else stack.prefix or stack.files[0].name


def _levels(image: NDArray[Any]) -> int:
    return len(np.unique(image))


def _shows_masks(stack: Stack) -> bool:
    sample = stack.files[:: max(len(stack.files) // 3, 1)]
    return all(_levels(pages_of(file)[0]) <= _MASK_LEVELS for file in sample)


def _masks_among(images: list[NDArray[Any]]) -> list[int]:
    def two_valued(image: NDArray[Any]) -> bool:
        if len(np.unique(image[len(image) // 2])) > 2:
            return False
        top = image.max()
        return bool(top > 0 and 0 < np.count_nonzero(image) == (image == top).sum() < image.size)

    masks = [index for index, image in enumerate(images) if two_valued(image)]
    if masks and any(_levels(image) > _SLICE_LEVELS for image in images):
        return masks
    return []


def _common_shape(files: Sequence[Path]) -> tuple[int, int, int]:
    """From the headers alone. PNG checksums are verified here, since decoding skips them."""
    shapes = []
    for file in files:
        with refusing(file, _DAMAGED):
            try:
                image = Image.open(file, formats=_FORMATS)
            except Image.DecompressionBombError, Image.DecompressionBombWarning:
                raise InputError(
                    f"{file}: claims a size far over the limit for a slice. Export it again."
                ) from None
            with image:
                pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
                shapes.append((pages, image.height, image.width))
                check_size(file, *shapes[-1])
                image.verify()
        if pages > 1 and len(files) > 1:
            raise InputError(f"{file}: is a whole stack among others. Give it its own folder.")
    usual = Counter(shapes).most_common(1)[0][0]
    for file, shape in zip(files, shapes, strict=True):
        if shape != usual:
            raise InputError(
                f"{file}: is {shape[1]}×{shape[2]} pixels where the other slices are "
                f"{usual[1]}×{usual[2]}. Remove it, or export all slices at one size."
            )
    return len(files) * usual[0], usual[1], usual[2]


def pages_of(file: Path) -> list[NDArray[Any]]:
    with refusing(file, _DAMAGED), Image.open(file, formats=_FORMATS) as image:
        pages = []
        for page in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
            check_size(file, 1, page.height, page.width)
            pages.append(_grey(file, page))
        return pages


def _grey(file: Path, image: Image.Image) -> NDArray[Any]:
    if image.mode in ("L", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    if any(";16" in str(tile.args) for tile in getattr(image, "tile", ())):
        # Pillow would keep the high byte alone.
        raise InputError(f"{file}: has 16-bit colour channels. Export it as 16-bit grey.")
    colour = np.asarray(image.convert("RGBA"))[..., :3]
    red, green, blue = colour.transpose(2, 0, 1).astype(np.int16)
    if np.mean(np.maximum(abs(red - green), abs(blue - green)) > _COLOUR_LEVELS) > 0.001:
        raise InputError(
            f"{file}: is in colour, like an overlay or a screenshot. Export plain grey slices."
        )
    return np.ascontiguousarray(colour[..., 1])


def _in_units(
    path: Path, images: list[NDArray[Any]], offset: float | None, notes: Notes
) -> NDArray[Any]:
    if len({(image.shape, image.dtype.itemsize == 1) for image in images}) > 1:
        raise InputError(f"{path}: mixes sizes, or 8-bit and 16-bit images. Export them alike.")
    if images[0].dtype == np.uint8:
        units.refuse_offset_for_8_bits(path, offset)
        return np.stack(images)
    if not all(np.isfinite(image).all() for image in images):
        raise InputError(f"{path}: holds values that are not numbers. Export it again.")
    samples = [units.sample_of(images[index]) for index in units.sampled_slices(len(images))]
    signed = any(image.min() < 0 for image in images)
    units.check_units(path, samples, offset, notes, presumed=signed)
    return np.stack([as_hounsfield(image, offset or 0) for image in images])
