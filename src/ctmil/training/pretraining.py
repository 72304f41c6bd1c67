"""PCRL on patches streamed from the cache."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ctmil.config.settings import Pretraining
from ctmil.errors import InputError
from ctmil.networks import PCRL, Encoder
from ctmil.networks.encoder import cut_patches
from ctmil.networks.folding import trainable
from ctmil.networks.pcrl import Encoded, mix
from ctmil.preprocessing.augment import Augmentation, Symmetry
from ctmil.runtime.device import Runtime
from ctmil.runtime.progress import Advance
from ctmil.runtime.ranks import ranks
from ctmil.training.checkpoint import Checkpoint, History
from ctmil.training.loop import Plan, backward, fit
from ctmil.training.losses import contrast
from ctmil.training.store import Stored

_POINTS_ON_CURVE = 50
# A batch is drawn from this many times as many patches, so that few come from any one slice.
_OVERSAMPLING = 8


@dataclass(frozen=True)
class Corpus:
    scans: Sequence[Stored]
    slices: NDArray[np.intp]
    """[row, 2]: the scan and slice of everything that may be drawn."""
    side: int
    keep_constant: bool

    def draw(self, count: int, rng: np.random.Generator) -> Tensor:
        """[patch, channel, side, side], from 0 to 1."""
        pool, pooled = [], 0
        wanted = min(len(self.slices), 4 * _OVERSAMPLING * count)
        for scan, index in rng.choice(self.slices, wanted, replace=False):
            patches = cut_patches(self.scans[scan].read(index, 1), self.side)
            if not self.keep_constant:
                flat = patches.flatten(2).numpy()
                patches = patches[torch.from_numpy((flat != flat[..., :1]).any(axis=(1, 2)))]
            pool.append(patches)
            if (pooled := pooled + len(patches)) >= _OVERSAMPLING * count:
                break
        if not pooled:
            raise InputError(
                "There is nothing to pre-train on: every slice is left out or blank. "
                "Check the window with `ctmil check`."
            )
        chosen = rng.choice(pooled, count, replace=pooled < count)
        return torch.cat(pool)[torch.from_numpy(chosen)] / 255


@dataclass(frozen=True)
class PatchView:
    """One augmentation of a batch, and the symmetry that its reconstruction has to show."""

    cropped: Tensor
    augmented: Tensor
    symmetry: Symmetry

    @classmethod
    def draw(cls, patches: Tensor) -> "PatchView":
        augmentation = Augmentation.draw(len(patches), patches.shape[-1], patches.device)
        cropped = augmentation.crop(patches)
        return cls(
            cropped, augmentation.finish(cropped), Symmetry.draw(len(patches), patches.device)
        )

    @property
    def target(self) -> Tensor:
        return self.symmetry.apply(self.augmented)


def draw_share() -> float:
    """max(λ, 1 − λ) with λ ~ Beta(1, 1)."""
    return 0.5 + float(torch.rand(())) / 2


class PCRLObjective:
    """All ranks draw the same batch, and each takes its span of the patches."""

    def __init__(self, module: PCRL, settings: Pretraining, runtime: Runtime) -> None:
        self.module, self.settings, self.runtime = module, settings, runtime
        self.ranks = ranks()
        self._keys = torch.empty(0)

    def differentiate(self, batch: Tensor) -> Mapping[str, Tensor]:
        with self.ranks.one_batch_norm(self.module.decoder):
            return backward(self.losses(batch))

    def losses(self, batch: Tensor) -> dict[str, Tensor]:
        patches = batch.to(self.runtime.device)
        return self.losses_of(PatchView.draw(patches), PatchView.draw(patches), draw_share())

    def losses_of(self, first: PatchView, second: PatchView, share: float) -> dict[str, Tensor]:
        """C + (R₁ + R₂ + R_h) / 3, where `share` is the first view's part in the hybrid."""
        rows = len(first.augmented)
        own, receive = self.ranks.span(rows), self.module.decoder.receive
        query, key = self.encode(first.augmented[own], second.augmented[own])
        self._keys = self.ranks.gather(key.embedding, rows)
        with self.runtime.autocast():
            ordinary = receive(self.module.gated(query.pyramid, first.symmetry.indicator[own]))
            momentum = receive(self.module.gated(key.pyramid, second.symmetry.indicator[own]))
        one, other = first.target[own], second.target[own]
        contrasts = [(query.embedding, key.embedding)]
        tasks = [(ordinary, one), (mix(ordinary, momentum, share), other.lerp(one, share))]
        if self.settings.reconstruct_key:
            tasks.append((momentum, other))
        if self.settings.second_pass:
            order = torch.randperm(rows)[own].to(one.device)
            part, share = draw_share(), draw_share()
            images = [first.augmented, second.augmented, first.cropped, second.cropped, self._keys]
            *inputs, one, other, raw_keys = mix(
                [image[own] for image in images], [image[order] for image in images], part
            )
            query, key = self.encode(*inputs)
            contrasts += [(query.embedding, key.embedding), (query.embedding, raw_keys)]
            with self.runtime.autocast():
                ordinary, momentum = receive(query.pyramid), receive(key.pyramid)
            tasks += [(ordinary, one), (mix(ordinary, momentum, share), other.lerp(one, share))]
        queue, temperature = self.module.queue.keys, self.settings.temperature
        terms = {
            "contrast": [contrast(q, k, queue, temperature) for q, k in contrasts],
            "reconstruction": [functional.mse_loss(self.decode(f), y) for f, y in tasks],
        }
        # Spans can differ in length, and each patch counts the same.
        weight = len(one) * self.ranks.count / rows
        return {name: weight * torch.stack(values).mean() for name, values in terms.items()}

    def encode(self, first: Tensor, second: Tensor) -> tuple[Encoded, Encoded]:
        with self.runtime.autocast():
            return self.module.ordinary(first), self.module.momentum(second)

    def decode(self, received: Sequence[Tensor]) -> Tensor:
        with self.runtime.autocast():
            return self.module.decoder.finish(received)

    def after_step(self) -> None:
        self.module.follow(self.settings.encoder_momentum)
        self.module.queue.push(functional.normalize(self._keys))

    def validation_loss(self) -> None:
        """There is none: the last step's weights are kept."""


def pretrain_encoder(
    start: Encoder,
    corpus: Corpus,
    settings: Pretraining,
    runtime: Runtime,
    rng: np.random.Generator,
    checkpoint_path: Path,
    advance: Advance,
) -> tuple[PCRL, History]:
    """Trains a copy of `start`, which ends as `ordinary.encoder`."""
    if settings.batch_patches < ranks().count:
        raise InputError(
            f"{ranks().count} ranks cannot share {settings.batch_patches} patches. "
            "Raise pretraining.batch_patches."
        )
    network = PCRL(copy.deepcopy(start), corpus.side, settings.queue_size).to(runtime.device)
    stride = math.ceil(settings.steps / _POINTS_ON_CURVE)
    epochs = (
        (corpus.draw(settings.batch_patches, rng) for _ in range(min(stride, settings.steps - at)))
        for at in range(0, settings.steps, stride)
    )
    with trainable(network.ordinary):
        objective = PCRLObjective(network, settings, runtime)
        optimiser, plan = optimiser_for(network, settings), Plan(settings.steps)
        checkpoint = Checkpoint(checkpoint_path, rng, torch.default_generator)
        history = fit(objective, optimiser, epochs, plan, advance, checkpoint)
    return network, history


def optimiser_for(network: PCRL, settings: Pretraining) -> torch.optim.Optimizer:
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimiser == "adam":
        return torch.optim.AdamW(learning, rate, weight_decay=decay, fused=True)
    return torch.optim.SGD(learning, rate, settings.momentum, weight_decay=decay, fused=True)
