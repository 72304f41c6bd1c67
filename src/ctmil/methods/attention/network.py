"""The network of attention MIL is a head, with the scores and maps that are read from it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ctmil.config.settings import Training
from ctmil.networks import Head
from ctmil.networks.chunks import FEATURE_CHUNK_SLICES, in_chunks
from ctmil.networks.head import HeadOutput
from ctmil.networks.lstm import spread_windows
from ctmil.runtime.device import Runtime
from ctmil.tasks import Tasks
from ctmil.training.member import MemberOutput, MILModel, stretch


class AttentionMIL(MILModel):
    def __init__(self, head: Head, attention_layers: tuple[str, ...], locates: bool) -> None:
        """The parameters whose names contain one of `attention_layers` learn at their own rate."""
        super().__init__()
        self.head, self.attention_layers = head, attention_layers
        self.locates = locates
        self.looks_across_slices = bool(head.context)
        self.maps_by_gradient = head.whole_slices and locates

    def forward_features(self, maps: Tensor) -> Tensor:
        return self.head.forward_features(maps)

    def forward(
        self, maps: Tensor, from_pixels: Tensor | None, tasks: Tasks, runtime: Runtime
    ) -> MemberOutput:
        # cuDNN refuses to differentiate an LSTM in evaluation mode, and the head has no dropout.
        self.train()
        by_gradient = self.maps_by_gradient and not torch.compiler.is_exporting()
        if by_gradient:
            maps.requires_grad_()
        with torch.set_grad_enabled(by_gradient), runtime.autocast():
            features = in_chunks(self.forward_features, maps, FEATURE_CHUNK_SLICES)
            result = self.head.forward_bags(features)
            explained = [
                result.slice_logits[:, output].sum() if labelled else result.bag_logits[0, output]
                for output, labelled in enumerate(tasks.slice_labelled)
            ]
        scores = result.instance_scores[0].detach()
        salience = scores[:, :, 0]
        weights = self.head.pooling.pool(scores.flatten(0, 1)[None]).weights.view_as(salience)
        of_slices = spread_windows(salience.logsumexp(dim=1), maps.shape[0])
        if by_gradient:
            heat = torch.stack([_grad_cam(logit, maps) for logit in explained], dim=-1)
        elif self.maps_by_gradient or not self.locates:
            heat, weights = torch.ones_like(of_slices)[:, None, None], weights.sum(1, keepdim=True)
        else:
            heat = salience.softmax(dim=1).unflatten(1, maps.shape[1:3])
        scan = scan_logits(result, [maps.shape[0]], tasks)[0]
        return MemberOutput(
            scan, torch.zeros_like(scan), result.slice_logits, of_slices, weights, stretch(heat)
        )

    def standardise_by(self, mean: Tensor, deviation: Tensor) -> None:
        self.head.standardise_by(mean, deviation)

    def rate_factor(self, parameter: str, settings: Training) -> float:
        attends = any(layer in parameter for layer in self.attention_layers)
        return settings.attention_rate_factor if attends else 1


def scan_logits(result: HeadOutput, lengths: Sequence[int], tasks: Tasks) -> Tensor:
    """Returns [bag, output]: the pooled logit or, with slice labels, that of the top slices."""
    if not any(tasks.slice_labelled):
        return result.bag_logits
    tops = [tasks.pool_slices(bag) for bag in result.slice_logits.split(list(lengths))]
    chosen = torch.tensor(tasks.slice_labelled, device=result.bag_logits.device)
    return torch.where(chosen, torch.stack(tops), result.bag_logits)


def _grad_cam(logit: Tensor, maps: Tensor) -> Tensor:
    """Returns ReLU(Σ_c mean(∂logit/∂A_c) · A_c) in each slice (Selvaraju et al., 2017)."""
    (gradient,) = torch.autograd.grad(logit, maps, retain_graph=True)
    importance = gradient.mean(dim=(1, 2), dtype=torch.float32).to(maps.dtype)
    return torch.einsum("srcf,sf->src", maps.detach(), importance).float().relu()
