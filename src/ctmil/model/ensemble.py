"""The members' outputs are combined into the ensemble's scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ctmil.model.config import ModelConfig
from ctmil.networks.lstm import spread_windows
from ctmil.training.member import MemberOutput, smooth


@dataclass(frozen=True)
class EnsembleOutput:
    """It holds the numbers of every `Finding`, with the output as the last axis."""

    probabilities: Tensor
    slice_scores: Tensor
    weights: Tensor
    slice_weights: Tensor
    heat: Tensor


def combine(config: ModelConfig, outputs: Sequence[Sequence[MemberOutput]]) -> EnsembleOutput:
    """`outputs` are by fold and member. Members average their logits, and folds probabilities."""
    by_fold, scans, slices = [_mean_output(members) for members in outputs], [], []
    for fold, output, share in zip(config.folds, by_fold, config.slice_shares, strict=True):
        scans.append(fold.scans.probabilities(fold.scan_blend.scan_logits(output)))
        own = fold.slices.probabilities(fold.slice_blend.slice_logits(output))
        slices.append(own * own.new_tensor(share))
    scan, overall = _mean(scans), _mean_output(by_fold)
    # Attention says only which slices stand out. The scan's probability says how much that means.
    salience = smooth(overall.salience, 0.25 * config.smooth_slices)
    relative = scan * (salience - salience.amax(dim=0)).to(scan.dtype).exp()
    labelled = torch.tensor(config.slice_labelled)
    return EnsembleOutput(
        probabilities=scan,
        slice_scores=torch.where(labelled, sum(slices[1:], slices[0]), relative),
        weights=overall.weights,
        slice_weights=spread_windows(overall.weights.sum(dim=1), salience.shape[0]),
        heat=overall.heat,
    )


def _mean_output(outputs: Sequence[MemberOutput]) -> MemberOutput:
    parts = zip(*(vars(output).values() for output in outputs), strict=True)
    return MemberOutput(*map(_mean, parts))


def _mean(tensors: Sequence[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0]) / len(tensors)
