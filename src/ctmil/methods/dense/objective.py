"""The detector's losses are all on slices, and planted lesions teach it beside the labels."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ctmil.cohort import Case
from ctmil.config.settings import Training
from ctmil.methods.dense.detector import PRIOR_PACE, RARE, Detector
from ctmil.methods.dense.planting import on_cells
from ctmil.methods.dense.spotting_detector import SpottingDetector
from ctmil.methods.dense.supervision import outline_masks
from ctmil.methods.dense.views import COARSE_COVER, LesionCells, Resliced
from ctmil.runtime.device import upload
from ctmil.tasks import TOP_SLICES, Labels, Tasks
from ctmil.training.bags import Batch
from ctmil.training.member import Member, smooth
from ctmil.training.objective import BagObjective, TrainingData, labels_of

_PLANTED_PER_STEP = 8
_PLANTED_WEIGHT = 0.25
_TOP_WEIGHT = 0.3
_SIDE_PENALTY = 0.02
_LEAST_CLEAR_SHARE = 0.1


class DenseObjective(BagObjective):
    mirrored = Resliced()

    def __init__(
        self,
        member: Member,
        data: TrainingData,
        settings: Training,
        rng: np.random.Generator,
        lesions: LesionCells | None,
    ) -> None:
        super().__init__(member, data, settings, rng)
        assert isinstance(member.network, Detector)
        self.detector, source, cases = member.network, data.source, self.bags.cases
        self.planted, self.spots = [], {}
        if lesions:
            inputs = source.inputs(lesions.source)
            cells = {case: source.images(lesions)[case].read() for case in cases}
            rows = clear_rows(
                {case: lesions.source.slices(case) for case in cases},
                member.tasks,
                _LEAST_CLEAR_SHARE,
            )
            self.planted = [(inputs[case], row, cells[case]) for case, row in rows]
        seen = [(case, False) for case in [*cases, *self.validation.cases]]
        for case, mirrored in seen + [(case, True) for case in cases] * settings.mirror:
            bag = source.load(case, self.mirrored if mirrored else None)
            (spots,) = self.detector.read_pixels([self.detector], bag, self.runtime)
            if spots is not None:
                pooled = functional.max_pool2d(spots, self.detector.training_stride)
                self.spots[case, mirrored] = pooled.to("cpu", self.runtime.dtype)
        grid = [2 * count for count in source.encoder.map_shape]
        self.outlines: dict[tuple[Case, int], Tensor] = {}
        for case in cases:
            for index in case.outlines:
                masks = outline_masks(case, index, source.images()[case], member.tasks)
                cover = on_cells(torch.from_numpy(masks)[None] / 255, grid, COARSE_COVER)
                self.outlines[case, index] = cover[0].permute(1, 2, 0)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses = super().losses(batch)
        if not self.planted:
            return losses
        drawn = [
            self.planted[i] for i in self.rng.integers(len(self.planted), size=_PLANTED_PER_STEP)
        ]
        parts = [(inputs, row, 1) for inputs, row, _ in drawn]
        with self.runtime.autocast():
            logits = self.through(self.detector.planted_logits, parts)
        cells = upload(torch.stack([cells[row] for _, row, cells in drawn]), logits.device)
        total = functional.binary_cross_entropy_with_logits(logits, cells, reduction="sum")
        return losses | {"planted": _PLANTED_WEIGHT * total / len(drawn)}

    def batch_loss(self, features: Tensor, batch: Batch, mirrored: bool) -> Tensor:
        of_scans, of_slices = labels_of(batch)
        spots = None
        if self.spots:
            parts = [self.spots[bag.case, mirrored][bag.start :][: len(bag)] for bag in batch]
            spots = upload(torch.cat(parts), features.device)
        logits = self.detector.pool(self.detector.cells(features, spots, mirrored))
        loss = self.slice_loss(logits, self.on_device(of_slices))
        for slices, labels in zip(logits.split(list(map(len, batch))), of_scans, strict=True):
            if not np.isnan(labels).all():
                loss = loss + self._scan_loss(smooth(slices, 0.25), labels) / len(batch)
        if isinstance(self.detector, SpottingDetector):
            loss = loss + _SIDE_PENALTY * PRIOR_PACE * self.detector.side.abs().mean()
        return loss + self._outline_loss(features, batch, mirrored)

    def _outline_loss(self, exponents: Tensor, batch: Batch, mirrored: bool) -> Tensor | float:
        """The detector has to find the outlines without the spotter, which knows them by heart."""
        places = [(bag.case, bag.start + at) for bag in batch for at in range(len(bag))]
        if not (rows := [row for row, place in enumerate(places) if place in self.outlines]):
            return 0
        truth = torch.stack([self.outlines[places[row]] for row in rows]).flip([2] * mirrored)
        truth = upload(truth, exponents.device)
        logits = torch.stack([exponents[row] for row in rows]).logsumexp(dim=-2) + RARE
        losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        return (losses * (truth.amax(dim=(1, 2), keepdim=True) > 0)).sum() / len(places)

    def _scan_loss(self, logits: Tensor, labels: Labels) -> Tensor:
        """A scan without a finding teaches all its slices, and any other only its likeliest.

        The few most suspect count again, in either, since they are what the scan is scored by.
        """
        count = max(1, round(self.settings.positive_share * len(logits)))
        loss = logits.new_zeros(())
        for task in self.member.tasks:
            if np.isnan(label := labels[task.span]).any():
                continue
            alone = np.full_like(labels, np.nan)
            alone[task.span] = label
            own = self.on_device(alone)
            ranked = task.suspicion(logits[:, task.span], label).argsort(descending=True)
            taught = logits[ranked if task.is_background(label) else ranked[:count]]
            for weight, rows in ((1, taught), (_TOP_WEIGHT, taught[:TOP_SLICES])):
                loss = loss + weight * self.scan_loss(rows, own.expand_as(rows))
        return loss


def clear_rows(
    slices: Mapping[Case, NDArray[np.intp]], tasks: Tasks, least_share: float
) -> list[tuple[Case, int]]:
    """Returns those of the slices, by their place in each list, that are known to show no finding.

    A real lesion beside a planted one would be taught as background. But too few clear slices may
    not show the organ at all, and then every slice will do.
    """
    rows, clear = list[tuple[Case, int]](), list[tuple[Case, int]]()
    for case, chosen in slices.items():
        clear += [(case, int(row)) for row in np.flatnonzero(tasks.clear_slices(case)[chosen])]
        rows += [(case, row) for row in range(len(chosen))]
    return clear if len(clear) >= least_share * len(rows) else rows
