"""Long scans in bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

FEATURE_CHUNK_SLICES = 128
"""For a head on stored features, which needs far less memory per slice than a trunk."""


def in_chunks(function: Callable[[Tensor], Tensor], slices: Tensor, chunk_slices: int) -> Tensor:
    """`function(slices)` for a function that treats each slice alone, with the same gradient.

    One chunk's activations are held at a time: the last is kept, as the backward pass starts
    there, and the others are computed again when it reaches them.
    """
    if len(slices) <= chunk_slices:
        return function(slices)
    if not torch.is_grad_enabled():
        return torch.cat([function(chunk) for chunk in slices.split(chunk_slices)])
    early = slices[:-chunk_slices].split(chunk_slices)
    results = [checkpoint(function, chunk, use_reentrant=False) for chunk in early]
    return torch.cat([*results, function(slices[-chunk_slices:])])
