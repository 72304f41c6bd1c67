"""A member minimises a loss on batches of labelled bags. Each method says which loss that is."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ctmil.cohort import Case
from ctmil.config.settings import Training
from ctmil.errors import InputError
from ctmil.networks.chunks import Chunks
from ctmil.runtime.device import upload
from ctmil.tasks import Labels
from ctmil.training.bags import Batch, make_bags
from ctmil.training.loop import Objective
from ctmil.training.member import Member
from ctmil.training.parallel import DataParallel
from ctmil.training.sources import BagSource
from ctmil.training.store import Part
from ctmil.training.views import Mirrored, View

_VALIDATION_SLICES_PER_STEP = 64


@dataclass(frozen=True)
class TrainingData:
    """One member learns from `training`, and is stopped and calibrated on `validation`."""

    training: Sequence[Case]
    validation: Sequence[Case]
    source: BagSource


class BagObjective(Objective[Batch]):
    """It reads a batch, mirrors it, and passes it through the member in chunks that fit."""

    mirrored: ClassVar[View] = Mirrored()
    """With `training.mirror`, half of the steps read this view."""

    def __init__(
        self, member: Member, data: TrainingData, settings: Training, rng: np.random.Generator
    ) -> None:
        self.member, self.source, self.settings, self.rng = member, data.source, settings, rng
        self.runtime = data.source.store.runtime
        self.module = nn.ModuleList(
            [*[member.encoder] * self.source.trains_encoder, member.network]
        )
        self.parallel = DataParallel(self.source.executor.group)
        self.bags, self.validation = (
            make_bags(cases, member.tasks, member.network.looks_across_slices)
            for cases in (data.training, data.validation)
        )
        if not (every := [*self.bags.scans, *self.bags.slices]):
            raise InputError("A fold has no labels to learn from. Label more patients.")
        self.scan_loss, self.slice_loss = (
            member.tasks.loss(self.on_device(labels), settings.class_weights)
            for labels in labels_of(every)
        )
        self._chunks = Chunks(self.source.chunk_slices)
        self._gathered: dict[object, Tensor] = {}

    @abstractmethod
    def batch_loss(self, features: Tensor, batch: Batch, mirrored: bool) -> Tensor:
        """`features` are the network's `forward_features` of all the batch's slices in a row."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"training": self._loss(batch, self.settings.mirror and self.rng.random() < 0.5)}

    def differentiate(self, batch: Batch) -> Mapping[str, Tensor]:
        drawn, differentiate = self.rng.bit_generator.state, super().differentiate

        def attempt() -> Mapping[str, Tensor]:
            self.rng.bit_generator.state = drawn
            self.module.zero_grad()
            return differentiate(batch)

        return self._within_memory(attempt)

    @torch.no_grad()
    def validation_loss(self) -> float | None:
        batches = self.validation.batches(1, _VALIDATION_SLICES_PER_STEP)
        losses = [self._within_memory(partial(self._loss, one, False)) for one in batches]
        if not losses:
            return None
        return float(np.average(torch.stack(losses).cpu(), weights=list(map(len, batches))))

    def on_device(self, labels: Labels) -> Tensor:
        return upload(labels, self.runtime.device)

    def through(self, layers: Callable[[Tensor], Tensor], parts: Sequence[Part]) -> Tensor:
        """Passes stored slices through the encoder and then `layers`, which treat each alone."""
        rows = sum(count for _, _, count in parts)
        span = self.parallel.span(rows)
        # A rank without a slice borrows one, to learn the shape and have gradients to average.
        inputs = self.source.read(_rows(parts, span.start, max(span.stop, span.start + 1)))
        encode = partial(self.source.encode, self.member.encoder)
        own = self._chunks.map(lambda chunk: layers(encode(chunk)), inputs)
        if self.parallel.group.count == 1:
            return own
        own = own[: span.stop - span.start]
        # It is kept for a retry in smaller chunks, of which the other ranks know nothing.
        if layers not in self._gathered:
            self._gathered[layers] = self.parallel.all_gather(own, rows)
        return self.parallel.attach(self._gathered[layers], own)

    def _within_memory[T](self, attempt: Callable[[], T]) -> T:
        try:
            return self._chunks.until_it_fits(attempt)
        finally:
            self._gathered.clear()

    def _loss(self, batch: Batch, mirrored: bool) -> Tensor:
        stored = self.source.inputs(self.mirrored if mirrored else None)
        parts = [(stored[bag.case], bag.start, len(bag)) for bag in batch]
        with self.runtime.autocast():
            features = self.through(self.member.network.forward_features, parts)
            return self.batch_loss(features, batch, mirrored)


def labels_of(batch: Batch) -> tuple[Labels, Labels]:
    """Returns the labels of the scans, [bag, output], and of the slices, [slice, output]."""
    return np.vstack([b.scan_labels for b in batch]), np.vstack([b.slice_labels for b in batch])


def _rows(parts: Sequence[Part], start: int, stop: int) -> list[Part]:
    """Returns those rows of all the parts laid end to end."""
    pieces = []
    for stored, first, count in parts:
        if (low := max(start, 0)) < (high := min(stop, count)):
            pieces.append((stored, first + low, high - low))
        start, stop = start - count, stop - count
    return pieces
