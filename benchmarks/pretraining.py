"""Entrants that take PCRL steps with VGG11 on real patches."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional
from torchvision.transforms import v2

from benchmarks.common import head_slices
from benchmarks.race import Work
from ctmil.config.loading import load_settings
from ctmil.methods.pcrl.augment import Symmetry
from ctmil.methods.pcrl.corpus import Corpus
from ctmil.methods.pcrl.fitting import optimiser_for
from ctmil.methods.pcrl.network import PCRL, mix
from ctmil.methods.pcrl.objective import PCRLObjective, contrast, draw_share
from ctmil.networks import Encoder
from ctmil.networks.fusion import trainable
from ctmil.preprocessing.crop import CropTransform, Span
from ctmil.runtime.device import Runtime
from ctmil.runtime.memory import keep_freed_memory
from ctmil.training.loop import Schedule, fit
from ctmil.training.store import Stored

SETTINGS = load_settings("patch-mil", changes={"trunk.weights": "random"})
_HOLE = v2.RandomErasing(1, scale=(1 / 64, 1 / 64), ratio=(1, 1))
_AUGMENT = v2.Compose(
    [v2.RandomCrop(32, 4), v2.RandomRotation(10), v2.RandomHorizontalFlip(), *[_HOLE] * 3]
)
_for_good = ExitStack()


def ours(folder: Path) -> Work:
    keep_freed_memory()
    options, runtime = SETTINGS.pretraining, Runtime.choose(SETTINGS.hardware)
    network = PCRL(Encoder(SETTINGS.trunk, 1, 512)).to(runtime.device)
    corpus, rng = _corpus(folder), np.random.default_rng(0)
    _for_good.enter_context(trainable(network.ordinary))
    objective, optimiser = PCRLObjective(network, options, runtime), optimiser_for(network, options)

    def work() -> int:
        batches = [corpus.draw(options.batch_patches, rng) for _ in range(2)]
        fit(objective, optimiser, [batches], Schedule(2, cosine=False), lambda _: None)
        return 2 * options.batch_patches

    return work


def two_views(patches: torch.Tensor) -> list[torch.Tensor]:
    """torchvision, on each patch by itself."""
    return [torch.stack([_AUGMENT(patch) for patch in patches]) for _ in range(2)]


class PlainPCRL:
    """The same objective on stock layers, in PyTorch's usual layout."""

    def __init__(self, device: str = "cpu") -> None:
        self.network, self.device = PCRL(Encoder(SETTINGS.trunk, 1, 512)), device
        for side in (self.network.ordinary, self.network.momentum):
            side.encoder = timm.create_model("vgg11", features_only=True, out_indices=range(1, 6))
        for name, layer in list(self.network.decoder.blocks.named_modules()):
            if isinstance(layer, torch.nn.Conv2d):
                stock = torch.nn.Conv2d(layer.in_channels, layer.out_channels, 3, 1, 1, bias=False)
                self.network.decoder.blocks.set_submodule(name, stock)
        self.network.momentum.requires_grad_(False)
        self.network.to(device, memory_format=torch.contiguous_format)
        options = SETTINGS.pretraining
        weights = self.network.parameters()
        self.optimiser = torch.optim.SGD(weights, options.learning_rate, options.momentum)

    def step(self, views: list[torch.Tensor]) -> int:
        with torch.autocast(self.device, torch.bfloat16, self.device == "cuda"):
            loss, keys = self._loss([view.to(self.device, non_blocking=True) for view in views])
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.network.update_momentum(SETTINGS.pretraining.encoder_momentum)
        self.network.queue.push(functional.normalize(keys.float()))
        loss.item()
        return len(keys)

    def _loss(self, views: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        network, embeddings, pyramids, targets = self.network, [], [], []
        for side, view in zip((network.ordinary, network.momentum), views, strict=True):
            pyramid = side.encoder(view.repeat(1, 3, 1, 1))
            symmetry = Symmetry.draw(len(view), view.device)
            embeddings.append(side.head(pyramid[-1].flatten(1)))
            pyramids.append(network.gated(pyramid, symmetry.indicator))
            targets.append(symmetry.apply(view))
        share = draw_share()
        pyramids.append(mix(*pyramids, share))
        targets.append(targets[1].lerp(targets[0], share))
        loss = contrast(*embeddings, network.queue.keys, SETTINGS.pretraining.temperature)
        for (*skips, maps), target in zip(pyramids, targets, strict=True):
            for block in network.decoder.blocks:
                maps = functional.interpolate(maps, scale_factor=2)
                maps = block(torch.cat([maps, skips.pop()], dim=1) if skips else maps)
            loss = loss + functional.mse_loss(network.decoder.head(maps), target) / 3
        return loss, embeddings[1]


def plain(folder: Path) -> Work:
    model, corpus, rng = PlainPCRL(), _corpus(folder), np.random.default_rng(0)
    return lambda: model.step(two_views(corpus.draw(SETTINGS.pretraining.batch_patches, rng)))


def _corpus(folder: Path) -> Corpus:
    images, nowhere = torch.from_numpy(head_slices(32, 512)), Span(0, 1, 1)
    stored = Stored.write(folder / "patches", images, CropTransform(nowhere, nowhere))
    return Corpus([stored], np.array([(0, index) for index in range(32)]), 32, False)
