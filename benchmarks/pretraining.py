"""PCRL steps with VGG11 on real patches: python -m benchmarks.pretraining

The baseline is the same objective in float32, on stock layers in PyTorch's usual layout, with
torchvision augmenting each patch by itself.
"""

import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision.transforms import v2

from benchmarks.common import head_slices, race
from ctmil.config.loading import load_settings
from ctmil.networks import PCRL, Encoder
from ctmil.networks.folding import trainable
from ctmil.networks.pcrl import mix
from ctmil.preprocessing.augment import Symmetry
from ctmil.preprocessing.placement import Placement, Span
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.device import Runtime
from ctmil.training.loop import Plan, fit
from ctmil.training.losses import contrast
from ctmil.training.pretraining import Corpus, PCRLObjective, draw_share, optimiser_for
from ctmil.training.store import Stored

HOLE = v2.RandomErasing(1, scale=(1 / 64, 1 / 64), ratio=(1, 1))
AUGMENT = v2.Compose(
    [v2.RandomCrop(32, 4), v2.RandomRotation(10), v2.RandomHorizontalFlip(), HOLE, HOLE, HOLE]
)


def main(folder: Path) -> None:
    settings = load_settings("patch-mil", changes={"trunk.weights": "random"})
    options, runtime = settings.pretraining, Runtime.choose(settings.hardware)
    images = head_slices(Recipe(**dict(settings.preprocessing), eight_bit=True), 32)
    stored = Stored.write(folder / "scan", images, Placement(Span(0, 1, 1), Span(0, 1, 1)))
    corpus = Corpus([stored], np.array([(0, index) for index in range(32)]), 32, False)
    rng, count, device = np.random.default_rng(0), options.batch_patches, runtime.device

    stock = PCRL(Encoder(settings.trunk, 1, 512))
    for side in (stock.ordinary, stock.momentum):
        side.encoder = timm.create_model("vgg11", features_only=True, out_indices=range(1, 6))
    stock.momentum.requires_grad_(False)
    stock.to(device, memory_format=torch.contiguous_format)
    stock_optimiser = torch.optim.SGD(stock.parameters(), options.learning_rate, options.momentum)

    def plain() -> int:
        patches, embeddings, pyramids, targets = corpus.draw(count, rng), [], [], []
        for side in (stock.ordinary, stock.momentum):
            view = torch.stack([AUGMENT(patch) for patch in patches]).to(device)
            pyramid, symmetry = side.encoder(view.repeat(1, 3, 1, 1)), Symmetry.draw(count, device)
            embeddings.append(side.head(pyramid[-1].flatten(1)))
            pyramids.append(stock.gated(pyramid, symmetry.indicator))
            targets.append(symmetry.apply(view))
        share = draw_share()
        pyramids.append(mix(*pyramids, share))
        targets.append(targets[1].lerp(targets[0], share))
        loss = contrast(*embeddings, stock.queue.keys, options.temperature)
        for (*skips, maps), target in zip(pyramids, targets, strict=True):
            for block in stock.decoder.blocks:
                maps = torch.nn.functional.interpolate(maps, scale_factor=2)
                maps = block(torch.cat([maps, skips.pop()], dim=1) if skips else maps)
            loss = loss + torch.nn.functional.mse_loss(stock.decoder.head(maps), target) / 3
        stock_optimiser.zero_grad()
        loss.backward()
        stock_optimiser.step()
        stock.follow(options.encoder_momentum)
        stock.queue.push(torch.nn.functional.normalize(embeddings[1]))
        loss.item()
        return count

    network = PCRL(Encoder(settings.trunk, 1, 512)).to(device)
    with trainable(network.ordinary):
        objective = PCRLObjective(network, options, runtime)
        optimiser = optimiser_for(network, options)

        def ours() -> int:
            batches = [corpus.draw(count, rng) for _ in range(2)]
            fit(objective, optimiser, [batches], Plan(2, cosine=False), lambda _: None)
            return 2 * count

        race({"plain float32": plain, f"ctmil ({runtime})": ours}, "patches", rounds=3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
