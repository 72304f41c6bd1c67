"""A spotter learns planted lesions of every kind first, and then each finding itself."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ctmil.config.windows import Window
from ctmil.methods.dense.crops import between_slices, cut, from_another_scanner
from ctmil.methods.dense.examples import (
    NOWHERE,
    SEARCHED,
    Example,
    Flags,
    Rows,
    Slices,
    false_alarms,
    guessed_examples,
    outlined_examples,
    separation,
)
from ctmil.methods.dense.organs import SIDE
from ctmil.methods.dense.planting import DEEP, KINDS, on_cells, plant
from ctmil.methods.dense.spotter import BLACK, Spotter, scale_pixels
from ctmil.networks.chunks import over_images
from ctmil.runtime.device import Runtime, upload
from ctmil.runtime.progress import Advance
from ctmil.training.loop import Objective, Schedule, fit

_CROPS, _HARD_CROPS = 32, 10
_ROUND_STEPS = 200
_STEPS_AT_ONCE = 5
"""The crops of this many steps are made together, so that a GPU gets few and large operations."""
_POOL = 300
"""A round holds this many slices of each sort in memory, however large the cohort.

It holds fewer of larger images.
"""
_LEAST_HOLLOW = 0.04
"""A cohort shows air-filled organs if they cover this share of its slices.

Lungs cover 8% or more of a chest. In a head, dark tissue beside much bone adds up to nearly 3%.
"""
_RATES, _WEIGHT_DECAY = (5e-3, 2e-3), 0.05
_PIXEL_WEIGHT, _ALARM_WEIGHT = 5, 0.3


@dataclass(frozen=True)
class CanvasPool:
    """Lesions are planted in these slices."""

    read: Callable[[Rows], Tensor]
    """It returns their images, each followed by the channels of `organ_depths`."""
    clear: Flags
    """It tells which of them are known to show no finding."""


class Crops(NamedTuple):
    images: Tensor
    masks: Tensor
    """They are [crop, output, side, side], from 0 to 1."""
    known: Tensor
    """[crop, output] tells which masks teach."""


@dataclass
class SpotterTraining(Objective[Crops]):
    module: Spotter
    """It has batch norm, and starts with an output for each kind of planted lesion."""
    canvases: CanvasPool
    windows: Sequence[Window]
    runtime: Runtime
    rng: np.random.Generator

    def learn_planted(self, steps: int, advance: Advance) -> None:
        """A third of each later batch shows what the spotter last took for lesions."""

        def rounds() -> Iterator[Iterator[Crops]]:
            hard: list[Example] = []
            for index, count in enumerate(_rounds(steps)):
                (rows, pool), known = self._pool(), np.ones(len(KINDS), bool)
                plain = _with_masks(pool[:, :-2], len(KINDS))
                if index and len(clear := plain[self.canvases.clear[rows]]):
                    hard = hard[::2] + self._false_alarms(clear, np.tile(known, (len(clear), 1)))
                easy = self._anywhere(plain, np.tile(known, (len(plain), 1)))
                yield self._batches(count, pool, np.arange(len(KINDS)), _CROPS // 2, [], hard, easy)

        self._fit(rounds(), steps, _RATES[0], advance)

    def choose_kinds(self, slices: Slices) -> list[int]:
        """Each output starts from the kind of planted lesion that best tells its labels apart."""
        lesions = slices.lesions
        negative = slices.sample(slices.negative, SEARCHED // 2, self.rng, whole_scans=True)
        rows = np.union1d(slices.sample(lesions, SEARCHED // 2, self.rng), negative)
        maps, kinds = self._maps(slices, rows), [0] * lesions.shape[1]
        for output in np.flatnonzero(lesions[rows].any(axis=0)).tolist():
            peaks = maps.amax(dim=(2, 3))
            for at in np.flatnonzero(slices.outlined[rows, output]).tolist():
                mask = torch.from_numpy(slices.outlines(int(rows[at]))[output, None]).float()
                outside = functional.adaptive_avg_pool2d(mask, maps.shape[-1]) == 0
                peaks[at] = maps[at].masked_fill(outside, NOWHERE).amax(dim=(1, 2))
            merits = [separation(slices, rows, output, own) for own in peaks.T.numpy()]
            kinds[output] = int(np.argmax(np.array(merits) * self._plantable))
        self.module.keep_outputs(kinds)
        return kinds

    def learn_findings(
        self, slices: Slices, kinds: list[int], steps: int, advance: Advance
    ) -> None:
        """Real lesions join the planted ones, and false alarms come from all known slices."""

        def rounds() -> Iterator[Iterator[Crops]]:
            hard: list[Example] = []
            known = slices.negative | slices.outlined
            for count in _rounds(steps):
                pool, rows = self._pool()[1], slices.sample(known, self._held, self.rng)
                plain = _with_outlines(slices, rows)
                if (both := slices.clear_like_the_next(rows)).any():
                    pairs = slices.read(rows[both]), slices.read(rows[both] + 1)
                    plain[both, : -len(kinds)] = between_slices(*pairs, self.rng)
                hard = hard[::2] + self._false_alarms(plain, known[rows])
                easy, real = self._anywhere(plain, known[rows]), self._lesions(slices)
                planted = _CROPS // (8 if slices.outlined.any() else 4)
                yield self._batches(count, pool, np.array(kinds), planted, real, hard, easy)

        self._fit(rounds(), steps, _RATES[1], advance)

    def losses(self, batch: Crops) -> dict[str, Tensor]:
        """A crop with a lesion is judged by its overlap, and any other by its highest cell."""
        with self.runtime.autocast():
            logits = self.module(scale_pixels(batch.images))
        truth, known = on_cells(batch.masks, logits.shape[2:], (0.3, 1)), batch.known
        cells = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        found, size = logits.sigmoid(), truth.sum(dim=(2, 3))
        overlap = (2 * (found * truth).sum(dim=(2, 3)) + 1) / (found.sum(dim=(2, 3)) + size + 1)
        alarm = functional.softplus(logits.masked_fill(truth > 0.01, NOWHERE).amax(dim=(2, 3)))
        shown, taught = known & (size > 0.5), known.sum().clamp(min=1)
        rest = _PIXEL_WEIGHT * cells.mean(dim=(2, 3)) + _ALARM_WEIGHT * alarm * ~shown
        missed = ((1 - overlap) * shown).sum() / shown.sum().clamp(min=1)
        return {"spotter": missed + (rest * known).sum() / taught}

    def _fit(
        self, rounds: Iterator[Iterator[Crops]], steps: int, rate: float, advance: Advance
    ) -> None:
        weights = self.module.parameters()
        optimiser = torch.optim.AdamW(weights, rate, weight_decay=_WEIGHT_DECAY, fused=True)
        fit(self, optimiser, rounds, Schedule(steps), advance)

    def _batches(
        self,
        count: int,
        pool: NDArray[np.uint8],
        kinds: Rows,
        planted: int,
        real: list[Example],
        hard: list[Example],
        easy: list[Example],
    ) -> Iterator[Crops]:
        """`kinds` holds the kind of planted lesion that each output finds."""
        rng, outputs = self.rng, len(kinds)
        sites = {kind: _organ_sites(pool[:, KINDS[kind].organ - 2], rng) for kind in set(kinds)}
        choices = [kind for kind in kinds if len(sites[kind]) and self._plantable[kind]]
        planted *= bool(choices)
        counts = [(_CROPS // 2 - planted) * bool(real), _HARD_CROPS * bool(hard)]
        counts.append(_CROPS - planted - sum(counts))
        drawn = [
            _draw(some, (count, n), rng)
            for some, n in zip((real, hard, easy), counts, strict=True)
            if some
        ]
        for first in range(0, count, _STEPS_AT_ONCE):
            steps, parts = range(first, min(count, first + _STEPS_AT_ONCE)), []
            if examples := [e for step in steps for some in drawn for e in some[step]]:
                parts.append(self._cut(examples, outputs))
            if planted:
                own = rng.choice(choices, planted * len(steps))
                places = np.stack([sites[kind][rng.integers(len(sites[kind]))] for kind in own])
                parts.append(self._planted(pool, places, own, kinds))
            if not parts:
                return
            images, masks, known = (
                torch.cat([part.unflatten(0, (len(steps), -1)) for part in alike], dim=1)
                for alike in zip(*parts, strict=True)
            )
            varied = from_another_scanner(images.flatten(0, 1), rng).view_as(images)
            yield from map(Crops, varied, masks, known, strict=True)

    def _cut(self, examples: list[Example], outputs: int) -> Crops:
        places, device = np.array([example.place for example in examples]), self.runtime.device
        crops = cut([example.canvas for example in examples], places, self.rng, device)
        known = upload(np.stack([example.known for example in examples]), device)
        return Crops(crops[:, :-outputs], crops[:, -outputs:] / 255, known)

    def _planted(self, pool: NDArray[np.uint8], places: Rows, own: Rows, kinds: Rows) -> Crops:
        """A lesion of the kind `own` says nothing to an output whose kind differs the same way."""
        rng, device = self.rng, self.runtime.device
        crops = cut([pool[at] for at in places[:, 0]], places[:, 1:], rng, device)
        made = plant(crops[:, :-2], crops[:, -2:], own, pool.shape[-1], self.windows, rng)
        same, denser = own[:, None] == kinds, np.array([kind.denser for kind in KINDS])
        same, known = upload(np.stack([same, same | (denser[own, None] != denser[kinds])]), device)
        return Crops(made.images, made.masks * same[..., None, None], known)

    @cached_property
    def _held(self) -> int:
        size = self.canvases.read(np.array([0])).shape[-1]
        return max(_CROPS, min(_POOL, _POOL * SIDE**2 // size**2))

    @cached_property
    def _plantable(self) -> Flags:
        rows = np.arange(len(self.canvases.clear))
        hollow = self.canvases.read(rows[:: -(-len(rows) // self._held)])[:, -1].numpy()
        return np.array([not kind.organ or (hollow > 0).mean() >= _LEAST_HOLLOW for kind in KINDS])

    def _pool(self) -> tuple[Rows, NDArray[np.uint8]]:
        rows = self.rng.permutation(len(self.canvases.clear))[: self._held]
        return rows, self.canvases.read(rows).numpy()

    def _lesions(self, slices: Slices) -> list[Example]:
        """Each output gets an equal share, and its outlines at least half of that."""
        unplaced = (slices.positive | slices.suspected) & ~slices.outlined
        searched = slices.sample(unplaced, SEARCHED, self.rng)
        outlined = slices.sample(slices.outlined, 2 * self._held, self.rng)
        maps, canvases, examples = (
            self._maps(slices, searched),
            _with_outlines(slices, outlined),
            [],
        )
        for output in range(unplaced.shape[1]):
            groups = []
            if (own := slices.outlined[outlined, output]).any():
                groups.append(
                    outlined_examples(slices, outlined[own], output, canvases[own], self.rng)
                )
            if (own := unplaced[searched, output]).any():
                groups.append(guessed_examples(slices, searched[own], output, maps[own, output]))
            for group in filter(None, groups):
                total = len(groups) * sum(example.chance for example in group)
                examples += [replace(example, chance=example.chance / total) for example in group]
        return examples

    def _false_alarms(self, canvases: NDArray[np.uint8], known: Flags) -> list[Example]:
        if not len(canvases):
            return []
        outputs, examples = known.shape[1], []
        maps = self._spot([torch.from_numpy(canvases[:, :-outputs])])
        for at, output in np.argwhere(canvases[:, -outputs:].any(axis=(2, 3))).tolist():
            mask = torch.from_numpy(canvases[at, output - outputs, None]).float()
            near = functional.max_pool2d(
                functional.adaptive_avg_pool2d(mask, maps.shape[-1]), 5, 1, 2
            )
            maps[at, output].masked_fill_(near[0] > 0, NOWHERE)
        for output, own in enumerate(map(np.flatnonzero, known.T)):
            alarms = false_alarms(maps[own.tolist(), output], self._held) if len(own) else []
            examples += [Example(canvases[own[at]], place, known[own[at]]) for at, place in alarms]
        return examples

    def _anywhere(self, canvases: NDArray[np.uint8], known: Flags) -> list[Example]:
        """Places are drawn where the slices are not black."""
        if not len(known):
            return []
        places = _organ_sites((canvases[:, 0] > BLACK) * np.uint8(DEEP), self.rng)
        return [Example(canvases[at], (row, column), known[at]) for at, row, column in places]

    def _maps(self, slices: Slices, rows: Rows) -> Tensor:
        return self._spot(
            slices.read(rows[at : at + self._held]) for at in range(0, len(rows), self._held)
        )

    def _spot(self, parts: Iterable[Tensor]) -> Tensor:
        spotter, runtime = self.module.fused(), self.runtime

        def logits(chunk: Tensor) -> Tensor:
            return spotter.forward(scale_pixels(upload(chunk, runtime.device)))

        maps = [over_images(logits, images, runtime).cpu() for images in parts]
        return torch.cat(maps) if maps else torch.empty(0)


def _rounds(steps: int) -> list[int]:
    return [len(some) for some in np.array_split(np.arange(steps), -(-steps // _ROUND_STEPS))]


def _draw(
    examples: list[Example], shape: tuple[int, int], rng: np.random.Generator
) -> list[list[Example]]:
    chances = np.array([example.chance for example in examples], float)
    drawn = rng.choice(len(examples), shape, p=chances / chances.sum())
    return [[examples[at] for at in step] for step in drawn]


def _organ_sites(depths: NDArray[np.uint8], rng: np.random.Generator) -> Rows:
    """Draws [site, 3]: slices, rows and columns inside the organs. There may be none."""
    chances = np.minimum(depths[:, 2::4, 2::4], DEEP).astype(float)
    if not chances.any():
        return np.empty((0, 3), np.intp)
    drawn = rng.choice(chances.size, 2000, p=chances.ravel() / chances.sum())
    slices, rows, columns = np.unravel_index(drawn, chances.shape)
    return np.stack([slices, 4 * rows + 2, 4 * columns + 2], axis=1)


def _with_masks(images: NDArray[np.uint8], outputs: int) -> NDArray[np.uint8]:
    return np.pad(images, [(0, 0), (0, outputs), (0, 0), (0, 0)])


def _with_outlines(slices: Slices, rows: Rows) -> NDArray[np.uint8]:
    if not len(rows):
        return np.empty((0, 0, 0, 0), np.uint8)
    outputs = slices.outlined.shape[1]
    canvases = _with_masks(slices.read(rows).numpy(), outputs)
    for at in np.flatnonzero(slices.outlined[rows].any(axis=1)):
        canvases[at, -outputs:] = slices.outlines(rows[at])
    return canvases
