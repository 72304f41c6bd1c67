"""The detector's losses are all on slices, and planted lesions teach it beside the labels."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ctmil.cohort import Case
from ctmil.config.settings import Training
from ctmil.methods.dense.detector import Detector
from ctmil.methods.dense.spotter import spot
from ctmil.methods.dense.views import LesionCells
from ctmil.tasks import TOP_SLICES, Labels, Tasks
from ctmil.training.bags import Batch
from ctmil.training.member import Member, smooth
from ctmil.training.objective import BagObjective, TrainingData, labels_of

_PLANTED_PER_STEP = 16
_PLANTED_WEIGHT = 0.25
_TOP_WEIGHT = 0.3


class DenseObjective(BagObjective):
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
            rows = clear_rows({case: lesions.source.slices(case) for case in cases}, member.tasks)
            self.planted = [(inputs[case], row, cells[case]) for case, row in rows]
        if spotter := self.detector.spotter:
            for case in [*cases, *self.validation.cases]:
                (spots,) = spot([spotter], source.images()[case].read(), self.runtime)
                self.spots[case] = spots.to("cpu", self.runtime.dtype)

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
        cells = torch.stack([cells[row] for _, row, cells in drawn]).to(logits.device)
        total = functional.binary_cross_entropy_with_logits(logits, cells, reduction="sum")
        return losses | {"planted": _PLANTED_WEIGHT * total / len(drawn)}

    def batch_loss(self, features: Tensor, batch: Batch, mirrored: bool) -> Tensor:
        of_scans, of_slices = labels_of(batch)
        spots = None
        if self.spots:
            spots = torch.cat([self.spots[bag.case][bag.start :][: len(bag)] for bag in batch])
            spots = spots.to(features).flip([-1] * mirrored)
        logits = self.detector.pool(self.detector.cells(features, spots))
        loss = self.slice_loss(logits, self.on_device(of_slices))
        for slices, labels in zip(logits.split(list(map(len, batch))), of_scans, strict=True):
            if not np.isnan(labels).all():
                loss = loss + self._scan_loss(smooth(slices, 0.25), labels) / len(batch)
        return loss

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
    slices: Mapping[Case, NDArray[np.intp]], tasks: Tasks, whole_scans: bool = False
) -> list[tuple[Case, int]]:
    """Returns those of the slices, by their place in each list, that are known to show no finding.

    A real lesion beside a planted one would be taught as background. But too few clear slices teach
    nothing, and then all will do. With `whole_scans`, clear scans alone serve if they suffice.
    """
    rows, clear, in_clear_scans = (list[tuple[Case, int]]() for _ in range(3))
    for case, chosen in slices.items():
        own = [(case, int(row)) for row in np.flatnonzero(tasks.clear_slices(case)[chosen])]
        rows += [(case, row) for row in range(len(chosen))]
        clear += own
        in_clear_scans += own * (whole_scans and tasks.is_clear(case))
    shares = ((in_clear_scans, 1 / 3), (clear, 1 / 10), (rows, 0))
    return next(some for some, least in shares if len(some) >= least * len(rows))
