"""The losses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctmil.cohort import output_spans
from ctmil.config.inputs import Target


class ClassWeightedLoss(nn.Module):
    """−(N/n_y) log p_y, averaged over the labelled rows and the targets.

    N and n_y are counted in `training_labels`, [row, output] with NaN for unknown. Dividing by a
    batch's own weights instead would cancel them when the batch is one bag.
    """

    weights: Tensor

    def __init__(self, targets: Sequence[Target], training_labels: Tensor, weighted: bool) -> None:
        super().__init__()
        self.spans = [span for _, span in output_spans(targets)]
        weights = []
        for span in self.spans:
            counts = _one_hot(training_labels[:, span]).sum(dim=0)
            weights.append(counts.sum() / counts.clamp(min=1) if weighted else counts * 0 + 1)
        self.register_buffer("weights", torch.cat(weights))

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Both are [row, output]."""
        members = torch.cat([_one_hot(labels[:, span]) for span in self.spans], dim=1)
        logs = torch.cat([_log_probabilities(logits[:, span]) for span in self.spans], dim=1)
        rows = members.any(dim=1).sum().clamp(min=1)
        return -(self.weights * members * logs).sum() / (rows * len(self.spans))


def _one_hot(labels: Tensor) -> Tensor:
    return (torch.cat([1 - labels, labels], dim=1) if labels.shape[1] == 1 else labels).nan_to_num()


def _log_probabilities(logits: Tensor) -> Tensor:
    return (functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits).log_softmax(dim=1)


def contrast(queries: Tensor, keys: Tensor, queue: Tensor, temperature: float) -> Tensor:
    """InfoNCE: −log[e^(q·k/τ) / (e^(q·k/τ) + Σₙ e^(q·n/τ))], with q and k made of unit length."""
    queries, keys = functional.normalize(queries), functional.normalize(keys)
    positive = (queries * keys).sum(dim=1) / temperature
    negatives = (queries / temperature @ queue.T).logsumexp(dim=1)
    return functional.softplus(negatives - positive).mean()
