"""Training one member on bags."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ctmil.cohort import Case
from ctmil.config.inputs import Target
from ctmil.config.settings import Settings, Training
from ctmil.errors import InputError
from ctmil.model import Member, encode, scan_logits
from ctmil.networks import Encoder, Head
from ctmil.networks.chunks import FEATURE_CHUNK_SLICES, in_chunks
from ctmil.networks.folding import trainable
from ctmil.runtime.device import Runtime
from ctmil.runtime.progress import Advance
from ctmil.training.bags import Bag, Bags, make_bags
from ctmil.training.loop import History, Plan, fit
from ctmil.training.losses import ClassWeightedLoss
from ctmil.training.store import Stored

_VALIDATION_SLICES_PER_STEP = 64


@dataclass(frozen=True)
class Lesson:
    """What members are trained from."""

    settings: Settings
    runtime: Runtime
    targets: Sequence[Target]
    slice_labelled: Sequence[bool]
    encoder: Encoder
    features: Mapping[Case, Stored]
    """From `encoder`. Needed if it is frozen or the head standardises."""
    images: Mapping[Case, Stored]
    """Needed if the encoder is fine-tuned."""

    @property
    def inputs(self) -> Mapping[Case, Stored]:
        return self.features if self.settings.trunk.frozen else self.images

    def maps(self, case: Case, encoder: Encoder) -> Tensor:
        """A whole scan, encoded by a trained member's encoder."""
        values = self.inputs[case].read()
        return values if self.settings.trunk.frozen else encode(encoder, values, self.runtime)

    def bags(self, cases: Sequence[Case]) -> Bags:
        return make_bags(cases, self.targets, self.slice_labelled, self.settings.network.lstm)


class BagObjective:
    def __init__(self, lesson: Lesson, member: Member, training: Bags, validation: Bags) -> None:
        self.lesson, self.member, self.validation = lesson, member, validation
        self.frozen = lesson.settings.trunk.frozen
        self.module = member.head if self.frozen else nn.ModuleList([member.encoder, member.head])
        weighted = lesson.settings.training.class_weights
        self.of_scans, self.of_slices = (
            ClassWeightedLoss(lesson.targets, labels, weighted).to(labels.device)
            for labels in self._labels([*training.scans, *training.slices])
        )

    def losses(self, batch: Sequence[Bag]) -> dict[str, Tensor]:
        runtime, lengths = self.lesson.runtime, [len(bag) for bag in batch]
        parts = [self.lesson.inputs[bag.case].read(bag.start, len(bag)) for bag in batch]
        inputs = torch.cat(parts) if len(parts) > 1 else parts[0]
        size = self.member.encoder.size
        chunk_slices = FEATURE_CHUNK_SLICES if self.frozen else runtime.chunk_slices(size)
        of_scans, of_slices = self._labels(batch)
        with runtime.autocast():
            described = in_chunks(self._describe, inputs, chunk_slices)
            if any(self.lesson.slice_labelled) and of_scans.isnan().all():
                slice_logits = self.member.head.score_slices(described, lengths)
                return {"training": self.of_slices(slice_logits, of_slices)}
            scores = self.member.head.score(described, lengths)
        loss = self.of_scans(scan_logits(scores, lengths, self.lesson.slice_labelled), of_scans)
        if not of_slices.isnan().all():
            loss = loss + self.of_slices(scores.slice_logits, of_slices)
        return {"training": loss}

    def after_step(self) -> None:
        """Nothing follows a step."""

    @torch.no_grad()
    def validation_loss(self) -> float | None:
        batches = self.validation.batches(1, _VALIDATION_SLICES_PER_STEP)
        losses = [self.losses(batch)["training"].item() for batch in batches]
        return float(np.average(losses, weights=list(map(len, batches)))) if batches else None

    def _describe(self, inputs: Tensor) -> Tensor:
        maps = inputs.to(self.lesson.runtime.device) if self.frozen else self.member.encoder(inputs)
        return self.member.head.describe(maps)

    def _labels(self, bags: Sequence[Bag]) -> tuple[Tensor, Tensor]:
        def tensor(rows: Sequence[NDArray[np.float32]]) -> Tensor:
            return torch.from_numpy(np.vstack(rows)).to(self.lesson.runtime.device)

        return tensor([b.scan_labels for b in bags]), tensor([b.slice_labels for b in bags])


def train_member(
    lesson: Lesson,
    training_cases: Sequence[Case],
    validation_cases: Sequence[Case],
    rng: np.random.Generator,
    advance: Advance,
) -> tuple[Member, History]:
    settings, frozen = lesson.settings.training, lesson.settings.trunk.frozen
    encoder = lesson.encoder if frozen else copy.deepcopy(lesson.encoder)
    member = Member(encoder, _new_head(lesson, training_cases))
    bags = lesson.bags(training_cases)

    def epoch(rng: np.random.Generator | None) -> list[list[Bag]]:
        batches = bags.batches(settings.scans_per_step, settings.slices_per_step, rng)
        return batches[: settings.steps_per_epoch]

    if not (steps := settings.epochs * len(epoch(None))):
        raise InputError("A fold has no labels to learn from. Label more patients.")
    plan = Plan(steps, settings.schedule == "cosine", settings.keep == "best", settings.patience)
    with nullcontext() if frozen else trainable(encoder):
        objective = BagObjective(lesson, member, bags, lesson.bags(validation_cases))
        epochs = (epoch(rng) for _ in range(settings.epochs))
        history = fit(objective, adam(member, settings), epochs, plan, advance)
    member.head.requires_grad_(False)
    return member, history


def adam(member: Member, settings: Training) -> torch.optim.Adam:
    attention, rest = list[Tensor](), list[Tensor]()
    for name, parameter in member.head.named_parameters():
        attends = name.startswith(("pooling.gates", "pooling.scorer"))
        (attention if attends else rest).append(parameter)
    trunk = [parameter for parameter in member.encoder.parameters() if parameter.requires_grad]
    factors = [
        (rest, 1),
        (attention, settings.attention_rate_factor),
        (trunk, settings.trunk_rate_factor),
    ]
    groups = [{"params": p, "lr": settings.learning_rate * factor} for p, factor in factors if p]
    return torch.optim.Adam(groups, weight_decay=settings.weight_decay, fused=True)


def _new_head(lesson: Lesson, cases: Sequence[Case]) -> Head:
    head = Head(lesson.encoder.features, len(lesson.slice_labelled), lesson.settings.network)
    if lesson.settings.network.standardise:
        count, total, squares = torch.stack([lesson.features[c].moments for c in cases]).sum(dim=0)
        mean = total / count
        head.standardise_by(mean, (squares / count - mean.square()).clamp(min=0).sqrt())
    return head.to(lesson.runtime.device)
