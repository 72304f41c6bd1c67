"""A pooling turns a bag of instances into logits.

The bag classifier is linear, so uᵀ(Σ aₖhₖ) + b = Σ aₖ(uᵀhₖ + b). Each instance is therefore scored
on its own, with a salience and a logit, and only those two numbers are padded and pooled.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ctmil.networks.scaling import Scaling, scaled_linear


@dataclass(frozen=True)
class Pooled:
    logits: Tensor
    """[bag, output]"""
    weights: Tensor
    """[bag, instance, output]: each instance's share of the logit, and 0 on padding."""


class Pooling(nn.Module):
    """It weighs the instances by the softmax of their salience, which a subclass defines."""

    def __init__(self, features: int, outputs: int = 1) -> None:
        super().__init__()
        self.classifier = nn.Linear(features, outputs)

    def forward(self, instances: Tensor, mask: Tensor | None = None) -> Pooled:
        """`instances` is [bag, instance, feature]; `mask` is False on padding."""
        return self.pool(self.score_instances(instances), mask)

    def score_instances(self, instances: Tensor, scaling: Scaling | None = None) -> Tensor:
        """Turns [..., feature] into [..., 2, output]: the salience, and then the logit."""
        # Reading the instances is most of the work, so one product serves every layer on them.
        layers = [*self._salience_layers(), self.classifier]
        results = scaled_linear(instances, layers, scaling)
        outputs = self.classifier.out_features
        hidden, logits = results.split([results.shape[-1] - outputs, outputs], dim=-1)
        logits = logits.float()
        return torch.stack([self._salience(hidden, logits), logits], dim=-2)

    def pool(self, scores: Tensor, mask: Tensor | None = None) -> Pooled:
        """`scores` is [bag, instance, 2, output]."""
        salience, logits = scores.unbind(-2)
        if scores.shape[1] == 0 or (mask is not None and not mask.any(dim=1).all()):
            raise ValueError("A bag has no instances.")
        if mask is None:
            mask = torch.ones(scores.shape[:2], dtype=torch.bool, device=scores.device)
        padding = ~mask[..., None]
        weights = self._weights(salience.masked_fill(padding, -torch.inf))
        return Pooled((weights * logits.masked_fill(padding, 0)).sum(dim=1), weights)

    def _salience_layers(self) -> list[nn.Linear]:
        return []

    def _salience(self, hidden: Tensor, logits: Tensor) -> Tensor:
        return logits

    def _weights(self, salience: Tensor) -> Tensor:
        return salience.softmax(dim=1)


class MeanPooling(Pooling):
    """Classifies the mean instance."""

    def _weights(self, salience: Tensor) -> Tensor:
        present = (salience != -torch.inf).float()
        return present / present.sum(dim=1, keepdim=True)


class MaxPooling(Pooling):
    """Takes the highest logit of any instance."""

    def _weights(self, salience: Tensor) -> Tensor:
        highest = (salience == salience.amax(dim=1, keepdim=True)).float()
        return highest / highest.sum(dim=1, keepdim=True)


class GatedAttention(Pooling):
    """Pools a bag with weights softmax(wᵀ(tanh(Vh) ⊙ σ(Uh))) (Ilse et al., 2018).

    Each output has its own w, so that each target gets its own map.
    """

    def __init__(self, features: int, outputs: int = 1, width: int = 128) -> None:
        super().__init__(features, outputs)
        self.gates = nn.Linear(features, 2 * width)
        self.scorer = nn.Linear(width, outputs)

    def _salience_layers(self) -> list[nn.Linear]:
        return [self.gates]

    def _salience(self, hidden: Tensor, logits: Tensor) -> Tensor:
        content, gate = (half.contiguous() for half in hidden.chunk(2, dim=-1))
        salience: Tensor = self.scorer(content.tanh() * gate.sigmoid())
        return salience.float()
