"""These are the networks of Preservational Contrastive Representation Learning."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctmil.errors import InputError
from ctmil.networks.cpu_kernels import convolve, use_cpu_kernels
from ctmil.networks.encoder import Encoder
from ctmil.training.parallel import SharedBatchNorm

PROJECTION_WIDTH = 128


@dataclass(frozen=True)
class Encoded:
    pyramid: list[Tensor]
    """It holds the skips, finest first, and then the bottleneck."""
    embedding: Tensor
    """[patch, 128], not yet of unit length."""


class Projector(nn.Module):
    """It is an encoder with the head that contrast is measured on."""

    def __init__(self, encoder: Encoder, features: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Sequential(
            nn.Linear(features, PROJECTION_WIDTH),
            nn.ReLU(),
            nn.Linear(PROJECTION_WIDTH, PROJECTION_WIDTH),
        )

    def forward(self, patches: Tensor) -> Encoded:
        pyramid = _reduced_stages(self.encoder, patches)
        return Encoded(pyramid, self.head(pyramid[-1].mean(dim=(2, 3))).float())


class Decoder(nn.Module):
    """Each block upsamples, joins its skip, and applies convolution, batch norm and ReLU twice."""

    def __init__(self, features: Sequence[int], channels: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.blocks = nn.ModuleList()
        self._inputs: list[list[int]] = []
        width = features[-1]
        for level, skip in reversed(list(enumerate([0, *features[:-1]]))):
            output = 16 * 2**level
            self.blocks.append(
                nn.Sequential(*_layer(width + skip, output), *_layer(output, output))
            )
            self._inputs.append([width, skip])
            width = output
        self.head = nn.Conv2d(width, channels, 3, padding=1)
        use_cpu_kernels(self.blocks)

    def forward(self, pyramid: Sequence[Tensor]) -> Tensor:
        return self.forward_projected(self.project(pyramid))

    def project(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Returns what each level adds to the first convolution of its block, the bottleneck first.

        This is linear, so a mixture of two pyramids is projected to the mixture of their results.
        """
        *skips, bottleneck = pyramid
        projected = [_enlarge(bottleneck, self._weights(0)[0], skips[-1].shape[-1])]
        for level, skip in enumerate(reversed(skips)):
            projected.append(convolve(skip, self._weights(level)[1]))
        return projected

    def forward_projected(self, projected: Sequence[Tensor]) -> Tensor:
        maps, *skips = projected
        for level, (block, skip) in enumerate(zip(self.blocks, [*skips, None], strict=True)):
            assert isinstance(block, nn.Sequential)
            if level:
                side = self.side if skip is None else skip.shape[-1]
                maps = _enlarge(maps, self._weights(level)[0], side)
            maps = maps if skip is None else maps + skip
            for layer in block[1:]:
                maps = layer(maps.contiguous(memory_format=torch.channels_last))
        image: Tensor = self.head(maps)
        return image.float()

    def _weights(self, level: int) -> tuple[Tensor, ...]:
        """Cuts a block's first convolution into that of the block before and that of the skip."""
        return torch.split(self.get_parameter(f"blocks.{level}.0.weight"), self._inputs[level], 1)


class KeyQueue(nn.Module):
    """The latest keys serve as negatives. Keys and cursor are part of the state."""

    keys: Tensor
    cursor: Tensor

    def __init__(self, size: int, width: int = PROJECTION_WIDTH) -> None:
        super().__init__()
        self.register_buffer("keys", functional.normalize(torch.randn(size, width)))
        self.register_buffer("cursor", torch.tensor(0))

    @torch.no_grad()
    def push(self, keys: Tensor) -> None:
        size = len(self.keys)
        keys = keys[-size:]
        self.keys[(self.cursor + torch.arange(len(keys), device=keys.device)) % size] = keys
        self.cursor.add_(len(keys)).remainder_(size)


class PCRL(nn.Module):
    """It holds the ordinary and momentum encoders, the gate, the shared decoder and the queue.

    The hybrid encoder has no weights: it is `mix` of the other two's pyramids.
    """

    def __init__(self, encoder: Encoder, side: int = 32, queue_size: int = 16384) -> None:
        super().__init__()
        example = torch.zeros(1, encoder.channels, side, side, device=encoder.device)
        try:
            stages = _reduced_stages(encoder, example)
        except RuntimeError, AssertionError:
            stages = []
        if len({stage.shape[-1] for stage in stages}) < 2:
            raise InputError(
                f"{encoder.settings.name} gives no feature pyramid on patches of {side} pixels. "
                "Pre-train a convolutional trunk, or raise trunk.patch_size."
            )
        features = [stage.shape[1] for stage in stages]
        self.ordinary = Projector(encoder, features[-1])
        self.momentum = copy.deepcopy(self.ordinary).requires_grad_(False)
        self.gate = nn.Sequential(
            nn.Linear(6, 256), nn.ReLU(), nn.Linear(256, features[-1]), nn.Sigmoid()
        )
        self.decoder = Decoder(features, encoder.channels, side)
        self.decoder.to(memory_format=torch.channels_last)
        self.queue = KeyQueue(queue_size)

    def gated(self, pyramid: Sequence[Tensor], indicator: Tensor) -> list[Tensor]:
        """Transformation-conditioned attention scales the bottleneck and leaves the skips."""
        return [*pyramid[:-1], pyramid[-1] * self.gate(indicator)[..., None, None]]

    @torch.no_grad()
    def update_momentum(self, momentum: float) -> None:
        """Sets θ′ to mθ′ + (1 − m)θ."""
        for name, weight in self.momentum.named_parameters():
            module, _, attribute = name.rpartition(".")
            # By attribute, since the ordinary weights are computed while they are trainable.
            weight.lerp_(getattr(self.ordinary.get_submodule(module), attribute), 1 - momentum)


def mix(first: Sequence[Tensor], second: Sequence[Tensor], share: float) -> list[Tensor]:
    """Returns share · first + (1 − share) · second, level by level."""
    return [torch.lerp(b.to(a.dtype), a, share) for a, b in zip(first, second, strict=True)]


def _reduced_stages(encoder: Encoder, patches: Tensor) -> list[Tensor]:
    return [stage for stage in encoder.pyramid(patches) if stage.shape[-1] < patches.shape[-1]]


def _layer(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return [convolution, SharedBatchNorm(outputs), nn.ReLU(inplace=True)]


def _enlarge(maps: Tensor, weight: Tensor, side: int) -> Tensor:
    """Upsamples to `side` by the nearest neighbour, and applies a 3×3 convolution."""
    return convolve(functional.interpolate(maps, side), weight)
