"""A spotter is trained on planted lesions alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctmil.config.windows import Window
from ctmil.methods.dense.planting import Planted, Site, draw_uniform, on_cells, plant
from ctmil.methods.dense.spotter import CELL_SIDE, Spotter
from ctmil.runtime.cache import cache_path
from ctmil.runtime.device import Runtime
from ctmil.runtime.progress import Advance
from ctmil.runtime.tensors import digest, read_if_whole, write_tensors
from ctmil.training.loop import Objective, Schedule, fit
from ctmil.training.store import Stored, read_parts

Row = tuple[Stored, int]
"""A row is a scan's `Canvases`, and one slice of them."""

_CROPS_PER_STEP = 32
_LEAST_CROP_SIDE = 32
_PLANTED_SHARE = 0.8
_HARD_CROPS = 8
_HARD_PLACES = 600
_ROUNDS = 4
_LEARNING_RATE, _WEIGHT_DECAY = 4e-3, 0.05


@dataclass
class SpotterObjective(Objective[Planted]):
    module: Spotter
    rows: Sequence[Row]
    windows: Sequence[Window]
    runtime: Runtime
    rng: np.random.Generator

    def rounds(self, steps: int) -> Iterator[Iterator[Planted]]:
        """After the first, a quarter of each batch shows what the spotter last took for lesions."""
        for index, some in enumerate(np.array_split(np.arange(steps), min(_ROUNDS, steps))):
            hard = self._false_alarms() if index else []
            yield islice(self._batches(hard), len(some))

    def losses(self, batch: Planted) -> dict[str, Tensor]:
        with self.runtime.autocast():
            logits = self.module(batch.images)
        cells = on_cells(batch.masks, logits.shape[2:]).to(logits.device)
        return {"spotter": functional.binary_cross_entropy_with_logits(logits, cells)}

    def _batches(self, hard: Sequence[tuple[Row, Site]]) -> Iterator[Planted]:
        """Planting costs as much as a step, so each batch serves again as its mirror image."""
        while True:
            yield (batch := self._draw(hard))
            yield Planted(batch.images.flip(-1), batch.masks.flip(-1))

    def _draw(self, hard: Sequence[tuple[Row, Site]]) -> Planted:
        rng, size = self.rng, self.rows[0][0].shape[-1]
        side = max(size // 4, _LEAST_CROP_SIDE)
        crops, sites = [], []
        for index in range(_CROPS_PER_STEP):
            if as_it_is := bool(hard) and index < _HARD_CROPS:
                (stored, row), site = hard[int(rng.integers(len(hard)))]
                canvas = stored.read(row, 1)[0]
            else:
                stored, row = self.rows[int(rng.integers(len(self.rows)))]
                canvas, as_it_is = stored.read(row, 1)[0], rng.random() > _PLANTED_SHARE
                anywhere = Site(rng.integers(size, size=2), False)
                site = anywhere if as_it_is else Site.draw(canvas[-1], rng)
            corner = (site.centre - rng.integers(side // 8, side - side // 8, 2)).clip(
                0, size - side
            )
            crops.append(canvas.numpy()[:, corner[0] :, corner[1] :][:, :side, :side])
            crops[-1][-1] *= not as_it_is
            sites.append(Site(site.centre - corner, site.layer))
        batch = torch.from_numpy(np.stack(crops))
        planted = plant(batch[:, :-3], batch[:, -1:], sites, size, self.windows, rng)
        images = torch.cat([_from_another_scanner(planted.images, rng), batch[:, -3:-1]], dim=1)
        return Planted(images, planted.masks)

    @torch.no_grad()
    def _false_alarms(self) -> list[tuple[Row, Site]]:
        self.module.eval()
        chunk, parts = self.runtime.chunk_slices(self.rows[0][0].shape[-1]), []
        for start in range(0, len(self.rows), chunk):
            canvases = read_parts([(*row, 1) for row in self.rows[start : start + chunk]])
            with self.runtime.autocast():
                parts.append(self.module(canvases[:, :-1]).amax(dim=1).cpu())
        self.module.train()
        logits = torch.cat(parts)
        peaks = logits.where(logits == functional.max_pool2d(logits, 5, 1, 2), -torch.inf)
        highest = peaks.flatten().topk(min(_HARD_PLACES, len(self.rows))).indices.numpy()
        places = np.stack(np.unravel_index(highest, logits.shape), axis=1)
        return [
            (self.rows[at[0]], Site(at[1:] * CELL_SIDE + CELL_SIDE // 2, False)) for at in places
        ]


def train_spotter(objective: SpotterObjective, steps: int, advance: Advance) -> None:
    """No label is used but to choose the slices, so runs share the result through the cache."""
    spotter, rows = objective.module, [(stored.path.name, row) for stored, row in objective.rows]
    start = (digest(spotter.state_dict()), objective.rng.bit_generator.state)
    entry = cache_path("encoders", start, rows, steps, str(objective.runtime))
    if saved := read_if_whole(entry):
        spotter.load_state_dict(saved.tensors)
        advance(1)
        return
    with spotter.requires_grad_().with_batch_norm():
        optimiser = torch.optim.AdamW(
            spotter.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True
        )
        fit(objective, optimiser, objective.rounds(steps), Schedule(steps), advance)
    write_tensors(entry, spotter.requires_grad_(False).state_dict())


def _from_another_scanner(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Varies contrast, sharpness and noise, so that the spotter cannot lean on a lesion's seams."""

    def uniform(low: float, high: float) -> Tensor:
        return draw_uniform(low, high, len(images), rng)

    images = torch.where(images < 250, images * uniform(0.8, 1.25), images).clamp_(max=255)
    padded = functional.pad(images, [1] * 4, "replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    noise = torch.from_numpy(rng.random(images.shape, np.float32)) - 0.5
    grain = (noise * uniform(0, 44) + uniform(-15, 15)) * ((blurred > 12) & (blurred < 250))
    return (images.lerp(blurred, uniform(-0.5, 1)) + grain).clamp_(0, 255)
