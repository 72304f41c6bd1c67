"""The spotter's examples of real lesions come from outlines, or else from its own best guesses."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
import xxhash
from numpy.typing import NDArray
from scipy import ndimage, stats
from torch import Tensor
from torch.nn import functional

from ctmil.methods.dense.spotter import CELL_SIDE

type Rows = NDArray[np.intp]
type Flags = NDArray[np.bool_]

SEARCHED = 1200
"""Guesses are looked for in about this many slices."""
_KEPT_SHARE = 0.7
_GUESS_TEMPERATURE = 5
_PEAKS_PER_SLICE = 3
NOWHERE = -99.0


@dataclass(frozen=True)
class Slices:
    """These are one member's training slices, with all that is known of them, a row for each."""

    read: Callable[[Rows], Tensor]
    """It returns the rows' 8-bit images."""
    outlines: Callable[[int], NDArray[np.uint8]]
    """It returns one row's masks, [output, size, size], from 0 to 255."""
    scans: Rows
    patients: Rows
    outlined: Flags
    """[row, output], like the other flags."""
    negative: Flags
    positive: Flags
    suspected: Flags
    """The scan is positive, and nothing says in which of its slices."""

    @property
    def lesions(self) -> Flags:
        """Tells where a lesion is known or suspected."""
        return self.positive | self.outlined | self.suspected

    @property
    def fingerprint(self) -> str:
        """It changes with all that is known of the slices but their images and masks."""
        known = self.patients, self.outlined, self.negative, self.positive, self.suspected
        return xxhash.xxh3_128_hexdigest(b"".join(array.tobytes() for array in known))

    def clear_like_the_next(self, rows: Rows) -> Flags:
        """Tells which rows have no outline, and precede a slice that is negative where they are."""
        following = np.minimum(rows + 1, len(self.scans) - 1)
        alike = (self.negative[following] >= self.negative[rows]) & ~self.outlined[rows]
        follows = (following > rows) & (self.scans[following] == self.scans[rows])
        return np.asarray(follows & alike.all(axis=1))

    def sample(
        self, flags: Flags, count: int, rng: np.random.Generator, whole_scans: bool = False
    ) -> Rows:
        """Draws about `count` flagged rows. Of a suspected scan it takes all or none."""
        rows = np.flatnonzero(flags.any(axis=1))
        whole = (flags & self.suspected)[rows].any(axis=1) | whole_scans
        by_scan = rng.random(self.scans.max() + 1)[self.scans[rows]]
        draws = np.where(whole, by_scan, rng.random(len(rows)))
        return rows if len(rows) <= count else rows[draws <= np.sort(draws)[count]]


@dataclass(frozen=True)
class Example:
    """It is a place in a slice, around which crops are cut."""

    canvas: NDArray[np.uint8]
    """It holds the image's channels, and then a mask for each output."""
    place: tuple[int, int]
    known: Flags
    """It tells for each output whether the mask is to be believed."""
    chance: float = 1


def outlined_examples(
    slices: Slices, rows: Rows, output: int, canvases: NDArray[np.uint8], rng: np.random.Generator
) -> list[Example]:
    """Small lesions are drawn as often as large ones beside them."""
    examples, outputs = [], slices.outlined.shape[1]
    for row, canvas, chance in zip(rows, canvases, _by_patient(slices, rows), strict=True):
        mask = canvas[output - outputs]
        parts, count = ndimage.label(mask > mask.max() // 3)
        known = slices.negative[row] | slices.outlined[row]
        for pixels in ndimage.value_indices(parts, ignore_value=0).values():
            for at in rng.integers(len(pixels[0]), size=3):
                place = pixels[0][at], pixels[1][at]
                examples.append(Example(canvas, place, known, chance / count**0.5))
    return examples


def guess(
    slices: Slices, rows: Rows, output: int, maps: Tensor
) -> tuple[Rows, Rows, NDArray[np.float64]]:
    """Takes the peak of each map for the lesion that the slice's or the scan's label promises.

    The weakest guesses are dropped. Within a scan that has no slice labels, the highest peaks are
    drawn far more often than the rest, so no share of positive slices is assumed.
    It returns the kept maps' numbers, their peaks as [map, 2], and the chance of each.
    """
    peaks, cells = _along_scan(maps, rows, slices).flatten(1).max(dim=1)
    by_scan = pd.Series(peaks.numpy()).groupby(slices.scans[rows])
    best, suspected = by_scan.transform("max").to_numpy(), slices.suspected[rows, output]
    chances = np.exp((peaks.numpy() - best) / _GUESS_TEMPERATURE)
    least = np.quantile(by_scan.max(), 1 - _KEPT_SHARE)
    surest = by_scan.rank(method="first", pct=True).to_numpy() > 1 - _KEPT_SHARE
    kept = np.flatnonzero(np.where(suspected, (best >= least) & (chances > 0.2), surest))
    chances = np.where(suspected, chances, 1)[kept] * _by_patient(slices, rows[kept])
    return kept, np.stack(np.divmod(cells.numpy()[kept], maps.shape[-1]), axis=1), chances


def guessed_examples(slices: Slices, rows: Rows, output: int, maps: Tensor) -> list[Example]:
    kept, cells, chances = guess(slices, rows, output, maps)
    examples, outputs = [], slices.outlined.shape[1]
    for at, image, cell, chance in zip(
        kept, slices.read(rows[kept]), map(tuple, cells.tolist()), chances, strict=True
    ):
        logits = maps[at].numpy()
        parts, _ = ndimage.label(logits >= min(0, logits[cell] - 1))
        masks = np.zeros((outputs, *image.shape[1:]), np.uint8)
        lesion = (parts == parts[cell]).repeat(CELL_SIDE, axis=0).repeat(CELL_SIDE, axis=1)
        masks[output, : len(lesion), : len(lesion)] = 255 * lesion
        known = slices.negative[rows[at]] | (np.arange(outputs) == output)
        examples.append(Example(np.vstack([image.numpy(), masks]), _pixel(*cell), known, chance))
    return examples


def false_alarms(maps: Tensor, count: int) -> list[tuple[int, tuple[int, int]]]:
    """Returns the slice and the pixel of the highest peaks in [slice, row, column]."""
    highest = functional.max_pool2d(
        maps[None].contiguous(memory_format=torch.channels_last), 7, 1, 3
    )
    values, cells = maps.where(maps == highest[0], NOWHERE).flatten(1).topk(_PEAKS_PER_SLICE)
    worst = values.flatten().topk(min(count, values.numel())).indices
    return [
        (at // _PEAKS_PER_SLICE, _pixel(*divmod(cell, maps.shape[-1])))
        for at, cell in zip(worst.tolist(), cells.flatten()[worst].tolist(), strict=True)
    ]


def separation(slices: Slices, rows: Rows, output: int, peaks: NDArray[np.float32]) -> float:
    """Returns the AUROC with which the slices' peaks tell an output's labels apart.

    A suspected scan is compared with negative scans, each by its highest peak.
    """
    negative, positive, suspected = (
        flags[rows, output]
        for flags in (slices.negative, slices.positive | slices.outlined, slices.suspected)
    )
    if positive.any():
        return auroc(peaks[positive], peaks[negative])
    highest = (
        pd.Series(peaks[own]).groupby(slices.scans[rows][own]).max()
        for own in (suspected, negative)
    )
    return auroc(*highest)


def auroc(positive: NDArray[np.float32], negative: NDArray[np.float32]) -> float:
    if not (pairs := len(positive) * len(negative)):
        return 0.5
    ranks = stats.rankdata(np.concatenate([positive, negative]))[: len(positive)]
    return float(ranks.sum() - len(positive) * (len(positive) + 1) / 2) / pairs


def _along_scan(maps: Tensor, rows: Rows, slices: Slices) -> Tensor:
    """A lesion shows in the neighbouring slices too, and most false alarms do not."""
    follows = (np.diff(rows) == 1) & (np.diff(slices.scans[rows]) == 0)
    own = np.arange(len(rows))
    before, after = own - np.r_[False, follows], own + np.r_[follows, False]
    return (2 * maps + maps[before.tolist()] + maps[after.tolist()]) / 4


def _by_patient(slices: Slices, rows: Rows) -> NDArray[np.float64]:
    """A patient with many slices counts more than one with few, but not in proportion."""
    return np.asarray(np.bincount(slices.patients[rows])[slices.patients[rows]] ** -0.5)


def _pixel(row: int, column: int) -> tuple[int, int]:
    return row * CELL_SIDE + CELL_SIDE // 2, column * CELL_SIDE + CELL_SIDE // 2
