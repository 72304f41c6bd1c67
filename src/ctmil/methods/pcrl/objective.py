"""PCRL minimises contrast and reconstruction on two views of each patch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ctmil.methods.pcrl.augment import Augmentation, Symmetry
from ctmil.methods.pcrl.network import PCRL, Encoded, mix
from ctmil.methods.pcrl.settings import Pretraining
from ctmil.runtime.device import Runtime
from ctmil.training.loop import Objective
from ctmil.training.parallel import DataParallel


@dataclass(frozen=True)
class PatchView:
    """It is one augmentation of a batch, with the symmetry that its reconstruction has to show."""

    cropped: Tensor
    augmented: Tensor
    symmetry: Symmetry

    @classmethod
    def draw(cls, patches: Tensor) -> PatchView:
        augmentation = Augmentation.draw(len(patches), patches.shape[-1], patches.device)
        cropped = augmentation.crop(patches)
        return cls(
            cropped, augmentation.finish(cropped), Symmetry.draw(len(patches), patches.device)
        )

    @property
    def target(self) -> Tensor:
        return self.symmetry.apply(self.augmented)


def draw_share() -> float:
    """Draws max(λ, 1 − λ) with λ ~ Beta(1, 1)."""
    return 0.5 + float(torch.rand(())) / 2


@dataclass
class PCRLObjective(Objective[Tensor]):
    module: PCRL
    settings: Pretraining
    runtime: Runtime
    parallel: DataParallel = Objective.parallel

    def losses(self, batch: Tensor) -> dict[str, Tensor]:
        patches = batch.to(self.runtime.device)
        return self.losses_of(PatchView.draw(patches), PatchView.draw(patches), draw_share())

    def losses_of(self, first: PatchView, second: PatchView, share: float) -> dict[str, Tensor]:
        """The loss is C + (R₁ + R₂ + R_h) / 3. `share` is the first view's part in the hybrid."""
        rows = len(first.augmented)
        own, project = self.parallel.span(rows), self.module.decoder.project
        query, key = self.encode(first.augmented[own], second.augmented[own])
        self._keys = self.parallel.all_gather(key.embedding, rows)
        with self.runtime.autocast():
            ordinary = project(self.module.gated(query.pyramid, first.symmetry.indicator[own]))
            momentum = project(self.module.gated(key.pyramid, second.symmetry.indicator[own]))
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
                ordinary, momentum = project(query.pyramid), project(key.pyramid)
            tasks += [(ordinary, one), (mix(ordinary, momentum, share), other.lerp(one, share))]
        queue, temperature = self.module.queue.keys, self.settings.temperature
        terms = {
            "contrast": [contrast(q, k, queue, temperature) for q, k in contrasts],
            "reconstruction": [functional.mse_loss(self.decode(f), y) for f, y in tasks],
        }
        # Spans can differ in length, and each patch counts the same.
        weight = len(one) * self.parallel.group.count / rows
        return {name: weight * torch.stack(values).mean() for name, values in terms.items()}

    def encode(self, first: Tensor, second: Tensor) -> tuple[Encoded, Encoded]:
        with self.runtime.autocast():
            return self.module.ordinary(first), self.module.momentum(second)

    def decode(self, projected: Sequence[Tensor]) -> Tensor:
        with self.runtime.autocast():
            return self.module.decoder.forward_projected(projected)

    def after_step(self) -> None:
        self.module.update_momentum(self.settings.encoder_momentum)
        self.module.queue.push(functional.normalize(self._keys))


def contrast(queries: Tensor, keys: Tensor, queue: Tensor, temperature: float) -> Tensor:
    """InfoNCE is −log[e^(q·k/τ) / (e^(q·k/τ) + Σₙ e^(q·n/τ))], with q and k of unit length."""
    queries, keys = functional.normalize(queries), functional.normalize(keys)
    positive = (queries * keys).sum(dim=1) / temperature
    negatives = (queries / temperature @ queue.T).logsumexp(dim=1)
    return functional.softplus(negatives - positive).mean()
