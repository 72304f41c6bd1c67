"""The spotter is a small network that finds lesions in the pixels of one slice."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

CELL_SIDE = 4
BLACK = 8
"""Grey values up to this count as black, which lossy compression does not keep at 0."""
_FINE, _MIDDLE, _COARSE = 32, 48, 64


class Spotter(nn.Module):
    """It is a U-Net that takes `scale_pixels` of images, and gives [slice, output, row, column].

    Each logit is for a cell of 4×4 pixels. It sees no other slice.
    Batch norm serves in training only: `fused` folds it away.
    """

    def __init__(self, channels: int, outputs: int, batch_norm: bool = False) -> None:
        super().__init__()

        def layer(inputs: int, width: int, side: int = 3, stride: int = 1) -> nn.Module:
            convolution = nn.Conv2d(
                inputs, width, side, stride, (side - stride) // 2, bias=not batch_norm
            )
            norm = nn.BatchNorm2d(width) if batch_norm else nn.Identity()
            return nn.Sequential(convolution, norm, nn.ReLU(inplace=True))

        self.fine = nn.Sequential(layer(channels, _FINE, 6, CELL_SIDE), layer(_FINE, _FINE))
        self.middle = nn.Sequential(layer(_FINE, _MIDDLE, 4, 2), layer(_MIDDLE, _MIDDLE))
        self.coarse = nn.Sequential(
            layer(_MIDDLE, _COARSE, 4, 2), layer(_COARSE, _COARSE), layer(_COARSE, _MIDDLE, 1)
        )
        self.join_middle = nn.Sequential(layer(_MIDDLE, _MIDDLE), layer(_MIDDLE, _FINE, 1))
        self.join_fine = layer(_FINE, _FINE)
        self.readout = nn.Conv2d(_FINE, outputs, 1)
        nn.init.constant_(self.get_parameter("readout.bias"), -4)
        self.to(memory_format=torch.channels_last)

    def forward(self, scaled: Tensor) -> Tensor:
        fine = self.fine(scaled)
        middle = self.middle(fine)
        middle = middle + functional.interpolate(self.coarse(middle), middle.shape[2:])
        fine = fine + functional.interpolate(self.join_middle(middle), fine.shape[2:])
        logits: Tensor = self.readout(self.join_fine(fine))
        return logits.float()

    def keep_outputs(self, outputs: Sequence[int]) -> None:
        """Makes its new outputs copies of these present ones."""
        for name, parameter in self.readout.named_parameters():
            setattr(self.readout, name, nn.Parameter(parameter.detach()[list(outputs)]))

    def fused(self) -> Spotter:
        """Returns a copy without batch norm that gives the same logits."""
        fused = copy.deepcopy(self).eval()
        for layer in list(fused.modules()):
            if isinstance(layer, nn.Sequential) and isinstance(layer[1], nn.BatchNorm2d):
                layer[0], layer[1] = fuse_conv_bn_eval(layer[0], layer[1]), nn.Identity()  # type: ignore[type-var]
        return fused.requires_grad_(False)


def scale_pixels(images: Tensor) -> Tensor:
    return (images.float() * (4 / 255) - 1.6).contiguous(memory_format=torch.channels_last)
