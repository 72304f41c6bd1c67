"""Several ranks take one training step together, and it is the step that one process would take.

`DistributedDataParallel` does not fit here. It exchanges gradients during the backward pass, so a
rank that runs out of memory could not try that pass again alone. `SyncBatchNorm` needs GPUs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ctmil.runtime.ranks import ALONE, Ranks, exchange, gpu_group, ranks


@dataclass(frozen=True)
class DataParallel:
    """Every rank of the group draws the same batch, and computes its `span` of the rows."""

    group: Ranks = ALONE

    def span(self, rows: int) -> slice:
        """Some ranks get no row if there are too few."""
        rank, count = self.group.rank, self.group.count
        return slice(rows * rank // count, rows * (rank + 1) // count)

    def sum(self, own: Tensor) -> Tensor:
        """Returns the sum over the ranks. Its gradient is summed likewise."""
        if self.group.count == 1:
            return own
        total = own.detach().contiguous().clone()
        exchange("all_reduce", total, group=gpu_group() if total.is_cuda else None)
        return total + _link(own, self.sum)

    def mean(self, own: Tensor) -> Tensor:
        return own if self.group.count == 1 else self.sum(own) / self.group.count

    def all_gather(self, own: Tensor, rows: int) -> Tensor:
        """Returns the whole batch from each rank's `span` of it, without a gradient."""
        whole = own.new_zeros(rows, *own.shape[1:])
        whole[self.span(rows)] = own.detach()
        return self.sum(whole)

    def attach(self, whole: Tensor, own: Tensor) -> Tensor:
        """Leads the gradient of an `all_gather` back to this rank's rows, without an exchange.

        All ranks must take the same loss from it. Only one sees each row, so the gradient is
        scaled to survive `average_gradients`.
        """
        whole = whole.clone()
        whole[self.span(len(whole))] += _link(own, lambda gradient: gradient * self.group.count)
        return whole

    def average_gradients(self, module: nn.Module) -> None:
        if self.group.count == 1:
            return
        gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
        means = self.mean(torch.cat([gradient.flatten() for gradient in gradients]))
        sizes = [gradient.numel() for gradient in gradients]
        for gradient, mean in zip(gradients, means.split(sizes), strict=True):
            gradient.copy_(mean.view(gradient.shape))


class SharedBatchNorm(nn.BatchNorm2d):
    """Inside `all_ranks_in`, its batch statistics are those of all the ranks."""

    parallel = DataParallel()

    def forward(self, maps: Tensor) -> Tensor:
        if self.parallel.group.count == 1:
            return super().forward(maps)
        variance, mean = (m.double() for m in torch.var_mean(maps.float(), (0, 2, 3), correction=0))
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        rows, total, squares = self.parallel.sum(len(maps) * moments)
        mean = total / rows
        gain = self.weight * (squares / rows - mean.square() + self.eps).rsqrt()
        mean, gain, bias = (part.float()[:, None, None] for part in (mean, gain, self.bias))
        return ((maps - mean) * gain + bias).to(maps.dtype)


@contextmanager
def all_ranks_in(module: nn.Module) -> Iterator[DataParallel]:
    """Inside, all the ranks train this module together."""
    parallel = DataParallel(ranks())
    norms = [layer for layer in module.modules() if isinstance(layer, SharedBatchNorm)]
    for norm in norms:
        norm.parallel = parallel
    yield parallel
    for norm in norms:
        del norm.parallel


def _link(tensor: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns zeros, through which a changed gradient reaches `tensor`."""
    zeros = tensor - tensor.detach()
    if zeros.requires_grad:
        zeros.register_hook(change)
    return zeros
