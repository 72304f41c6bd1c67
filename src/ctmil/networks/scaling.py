"""Features are standardised inside the layer that reads them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# A CPU's kernels are much slower on a number of outputs that does not fill their vectors.
_VECTOR = 16


class Scaling(NamedTuple):
    """A feature becomes (feature − mean) · scale."""

    mean: Tensor
    scale: Tensor


def scaled_linear(features: Tensor, layers: Sequence[nn.Linear], scaling: Scaling | None) -> Tensor:
    """Returns the layers' results side by side. It scales their weights, which are fewer."""
    weight = torch.cat([layer.weight for layer in layers])
    bias = torch.cat([layer.bias for layer in layers])
    if scaling:
        weight = weight * scaling.scale
        bias = bias - (weight * scaling.mean).sum(dim=1)
    if not (spare := -len(bias) % _VECTOR):
        return functional.linear(features, weight, bias)
    weight, bias = functional.pad(weight, (0, 0, 0, spare)), functional.pad(bias, (0, spare))
    return functional.linear(features, weight, bias)[..., :-spare]


def feature_scale(deviation: Tensor) -> Tensor:
    """The floor keeps a feature that is almost constant in training from being blown up."""
    return (deviation + 0.1 * deviation.mean() + 1e-6).reciprocal()
