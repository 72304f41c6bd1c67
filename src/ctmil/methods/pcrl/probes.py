"""A probe measures whether pre-training learned anything."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ctmil.methods.pcrl.network import PCRL
from ctmil.methods.pcrl.objective import PatchView


@dataclass(frozen=True)
class Probe:
    retrieval: float
    """This often, the nearest of all the second views is the patch's own, at the bottleneck."""
    projected_retrieval: float
    """It is the same figure after the projection head."""
    reconstruction_error: float
    shuffled_reconstruction_error: float
    """Here the indicators go to the wrong patches. It is higher if the decoder uses them."""
    pictures: dict[str, NDArray[np.float32]]


@torch.no_grad()
def probe(network: PCRL, patches: Tensor) -> Probe:
    first, second = PatchView.draw(patches), PatchView.draw(patches)
    one, other = network.ordinary(first.augmented), network.ordinary(second.augmented)
    # A copy, because batch norm's running statistics move.
    decoder, indicator = copy.deepcopy(network.decoder), first.symmetry.indicator
    told, misled = (
        decoder(network.gated(one.pyramid, t)) for t in (indicator, indicator.roll(1, 0))
    )
    pictures = {
        "patch": patches,
        "first view": first.augmented,
        "second view": second.augmented,
        "target": first.target,
        "reconstruction": told,
    }
    return Probe(
        _retrieval(one.pyramid[-1].mean(dim=(2, 3)), other.pyramid[-1].mean(dim=(2, 3))),
        _retrieval(one.embedding, other.embedding),
        functional.mse_loss(told, first.target).item(),
        functional.mse_loss(misled, first.target).item(),
        {name: images.cpu().numpy() for name, images in pictures.items()},
    )


def _retrieval(queries: Tensor, keys: Tensor) -> float:
    nearest = (functional.normalize(queries) @ functional.normalize(keys).T).argmax(dim=1)
    return (nearest.cpu() == torch.arange(len(queries))).float().mean().item()
