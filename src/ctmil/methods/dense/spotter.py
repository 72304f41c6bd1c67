"""The spotter is a small network that sees what is denser or less dense than its surroundings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from ctmil.networks.chunks import in_chunks
from ctmil.runtime.device import Runtime

CELL_SIDE = 8
_WIDTH = 32
_WHITE = 245


class Spotter(nn.Module):
    """It takes `with_neighbours` of 8-bit images, and gives [slice, 2, row, column] at an eighth
    of their size: the logits that a cell is a denser, and a less dense, lesion.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(_layer(6, 4, channels + 1), _layer(), _layer(4, 2))
        self.near = _layer()
        self.far = nn.Sequential(_layer(4, 2), _layer(), _layer())
        self.join = _layer()
        self.readout = nn.Conv2d(_WIDTH, 2, 1)
        nn.init.constant_(self.get_parameter("readout.bias"), -4)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_scaled(_scale(images.to(self.readout.weight.device)))

    def forward_scaled(self, scaled: Tensor) -> Tensor:
        """Takes images that are scaled already, which several spotters can share."""
        hidden = self.stem(scaled)
        hidden = hidden + self.near(hidden)
        hidden = hidden + functional.interpolate(self.far(hidden), hidden.shape[2:])
        logits: Tensor = self.readout(self.join(hidden))
        return logits.float()

    @contextmanager
    def with_batch_norm(self) -> Iterator[None]:
        """Inside, it can be trained. Afterwards the statistics are fused into the convolutions."""
        layers = [m for m in self.modules() if isinstance(m, nn.Sequential)]
        layers = [layer for layer in layers if isinstance(layer[0], nn.Conv2d)]
        for layer in layers:
            layer.insert(1, nn.BatchNorm2d(_WIDTH, device=self.readout.weight.device))
        yield
        for layer in layers:
            layer[0] = fuse_conv_bn_eval(layer[0].eval(), layer.pop(1).eval())  # type: ignore[type-var, arg-type]


@torch.no_grad()
def spot(spotters: Sequence[Spotter], images: Tensor, runtime: Runtime) -> Sequence[Tensor]:
    """Returns each spotter's logits for one whole scan."""

    def logits(chunk: Tensor) -> Tensor:
        scaled = _scale(chunk.to(runtime.device)).to(runtime.dtype)
        return torch.stack([spotter.forward_scaled(scaled) for spotter in spotters], dim=1)

    with runtime.autocast():
        chunk_slices = 2 * runtime.chunk_slices(images.shape[-1])
        return in_chunks(logits, with_neighbours(images), chunk_slices).unbind(1)


def with_neighbours(images: Tensor) -> Tensor:
    """Adds two channels to a scan's images: 1 where the slice before, and after, is white.

    A slice that grazes bone shows a bright smear, which only its neighbour tells from a lesion.
    """
    white = (images[:, :1] > _WHITE).to(images.dtype)
    padded = torch.cat([white[:1], white, white[-1:]])
    return torch.cat([images, padded[:-2], padded[2:]], dim=1)


def _scale(images: Tensor) -> Tensor:
    images = images.float()
    beside = (images[:, -2:-1] + images[:, -1:]) * 2
    scaled = torch.cat([images[:, :-2] * (4 / 255), beside], dim=1) - 1.6
    return scaled.contiguous(memory_format=torch.channels_last)


def _layer(side: int = 3, stride: int = 1, inputs: int = _WIDTH) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, _WIDTH, side, stride, (side - stride) // 2)
    return nn.Sequential(convolution, nn.ReLU(inplace=True))
