"""Standardising features inside the layer that reads them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# A CPU's kernels are much slower on a number of outputs that does not fill their vectors.
_VECTOR = 16


class Scaling(NamedTuple):
    """(feature − mean) · scale"""

    mean: Tensor
    scale: Tensor


def scaled_linear(features: Tensor, layers: Sequence[nn.Linear], scaling: Scaling | None) -> Tensor:
    """The layers' results side by side. It scales their weights, which are the fewer numbers."""
    weight = torch.cat([layer.weight for layer in layers])
    bias = torch.cat([layer.bias for layer in layers])
    if scaling:
        weight = weight * scaling.scale
        bias = bias - (weight * scaling.mean).sum(dim=1)
    if not (spare := -len(bias) % _VECTOR):
        return functional.linear(features, weight, bias)
    weight, bias = functional.pad(weight, (0, 0, 0, spare)), functional.pad(bias, (0, spare))
    return functional.linear(features, weight, bias)[..., :-spare]
