"""Models of formats 1 and 2 have a coarser spotter. They still predict, but none is trained."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctmil.methods.dense.detector import RARE, Detector
from ctmil.methods.dense.spotter import scale_pixels
from ctmil.networks.chunks import in_chunks
from ctmil.runtime.device import Runtime
from ctmil.training.member import Bag

_WIDTH = 32
_WHITE = 245


class LegacySpotter(nn.Module):
    """It gives the logits that a cell of 8×8 pixels is a denser, and a less dense, lesion."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(_layer(6, 4, channels + 1), _layer(), _layer(4, 2))
        self.near = _layer()
        self.far = nn.Sequential(_layer(4, 2), _layer(), _layer())
        self.join = _layer()
        self.readout = nn.Conv2d(_WIDTH, 2, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, scaled: Tensor) -> Tensor:
        hidden = self.stem(scaled)
        hidden = hidden + self.near(hidden)
        hidden = hidden + functional.interpolate(self.far(hidden), hidden.shape[2:])
        logits: Tensor = self.readout(self.join(hidden))
        return logits.float()


class LegacyDetector(Detector):
    """Its spotter's two logits are added to those of the two kinds of planted lesion."""

    def __init__(self, coarse: int, fine: int, outputs: int, width: int, channels: int) -> None:
        super().__init__(coarse, fine, outputs, width)
        self.spotter = LegacySpotter(channels).requires_grad_(False)

    @classmethod
    @torch.no_grad()
    def read_pixels(cls, networks: Sequence[Self], bag: Bag, runtime: Runtime) -> Sequence[Tensor]:
        """A last channel tells in how many of its two neighbours a pixel is white."""
        images = bag.images()
        white = (images[:, :1] > _WHITE).to(images.dtype)
        padded = torch.cat([white[:1], white, white[-1:]])
        inputs = torch.cat([images, padded[:-2] + padded[2:]], dim=1)

        def logits(chunk: Tensor) -> Tensor:
            chunk = chunk.to(runtime.device).float()
            scaled = scale_pixels(torch.cat([chunk[:, :-1], chunk[:, -1:] * 127.5], dim=1))
            return torch.stack([one.spotter(scaled.to(runtime.dtype)) for one in networks], dim=1)

        with runtime.autocast():
            return in_chunks(logits, inputs, 2 * runtime.chunk_slices(images.shape[-1])).unbind(1)

    def cells(self, exponents: Tensor, spots: Tensor | None, mirrored: bool = False) -> Tensor:
        assert spots is not None
        return self.with_evidence(exponents, (spots - RARE)[:, :, None])


def _layer(side: int = 3, stride: int = 1, inputs: int = _WIDTH) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, _WIDTH, side, stride, (side - stride) // 2)
    return nn.Sequential(convolution, nn.ReLU(inplace=True))
