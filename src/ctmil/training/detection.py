"""What the detector minimises."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ctmil.model import Member, smooth
from ctmil.model.member import TOP_SLICES
from ctmil.networks import Detector
from ctmil.training.bags import Bag, Bags, clean_rows
from ctmil.training.lesson import Lesson
from ctmil.training.objectives import BagObjective

_PLANTED_PER_STEP = 16
_PLANTED_WEIGHT = 0.25
_TOP_WEIGHT = 0.3


class DetectorObjective(BagObjective):
    """Every loss is on slices, and planted lesions teach beside the labels."""

    def __init__(
        self, lesson: Lesson, member: Member, bags: Bags, validation: Bags, rng: np.random.Generator
    ) -> None:
        super().__init__(lesson, member, bags, validation, rng)
        assert isinstance(member.head, Detector)
        self.detector = member.head
        rows = clean_rows({c: lesson.lesions[c].slices for c in bags.cases if c in lesson.lesions})
        self.planted = [(lesson.lesions[case], row) for case, row in rows]
        self.spots = {
            case: spots.to("cpu", lesson.runtime.dtype)
            for case in [*bags.cases, *validation.cases]
            if (spots := lesson.spots(case, member)) is not None
        }

    def losses(self, batch: Sequence[Bag]) -> dict[str, Tensor]:
        losses = super().losses(batch)
        if not self.planted:
            return losses
        drawn = [
            self.planted[i] for i in self.rng.integers(len(self.planted), size=_PLANTED_PER_STEP)
        ]
        parts = [(lesions.inputs, row, 1) for lesions, row in drawn]
        with self.lesson.runtime.autocast():
            logits = self._through(self.detector.planted_logits, parts)
        cells = torch.stack([lesions.cells[row] for lesions, row in drawn]).to(logits.device)
        total = functional.binary_cross_entropy_with_logits(logits, cells, reduction="sum")
        return losses | {"planted": _PLANTED_WEIGHT * total / len(drawn)}

    def _judge(self, described: Tensor, batch: Sequence[Bag], mirrored: bool) -> Tensor:
        of_scans, of_slices = self._labels(batch)
        spots = None
        if self.spots:
            spots = torch.cat([self.spots[bag.case][bag.start :][: len(bag)] for bag in batch])
            spots = spots.to(described).flip([-1] * mirrored)
        logits = self.detector.pool(self.detector.cells(described, spots))
        loss: Tensor = self.of_slices(logits, of_slices)
        bags = logits.split([len(bag) for bag in batch])
        for index in (~of_scans.isnan().all(dim=1)).nonzero()[:, 0].tolist():
            loss = loss + self._of_scan(smooth(bags[index], 0.25), of_scans[index]) / len(bags)
        return loss

    def _of_scan(self, logits: Tensor, labels: Tensor) -> Tensor:
        """A negative scan teaches all its slices, and a positive one only its likeliest.

        The few highest count again, in either, since they are what the scan is scored by.
        """
        count = max(1, round(self.lesson.settings.training.positive_share * len(logits)))
        loss = logits.new_zeros(())
        for span in self.of_scans.spans:
            own = torch.full_like(labels, torch.nan)
            own[span] = labels[span]
            positive = bool((own == 1).any())
            ranked = logits[:, own == 1 if positive else span][:, 0].argsort(descending=True)
            taught = logits[ranked[:count] if positive else ranked]
            for weight, rows in ((1, taught), (_TOP_WEIGHT, taught[:TOP_SLICES])):
                loss = loss + weight * self.of_scans(rows, own.expand_as(rows))
        return loss
