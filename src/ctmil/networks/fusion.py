"""Frozen batch norm is fused into the convolution before it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import parametrize


@torch.no_grad()
def fuse_batch_norm(network: nn.Module, example: Tensor) -> None:
    """The output stays the same. Each changed convolution keeps its factor as the buffer `gain`."""
    for name, convolution in _fusable(network, example).items():
        norm = network.get_submodule(name)
        assert isinstance(norm, nn.BatchNorm2d)
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        bias = 0 if convolution.bias is None else convolution.bias
        convolution.bias = nn.Parameter(norm.bias + (bias - norm.running_mean) * gain)
        convolution.weight *= gain.view(-1, 1, 1, 1)
        # A gain of zero, as in a new residual branch, would keep its filter from ever learning.
        convolution.register_buffer("gain", gain.where(gain.abs() > 1e-8, 1).view(-1, 1, 1, 1))
        network.set_submodule(name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())


def _fusable(network: nn.Module, example: Tensor) -> dict[str, nn.Conv2d]:
    """Finds the norms that alone read a convolution's output, in the graph of one pass."""
    sources: dict[Any, nn.Conv2d] = {}
    norms: dict[str, Any] = {}
    calls: Counter[nn.Module] = Counter()
    names = {module: name for name, module in network.named_modules()}

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            sources[output.grad_fn] = module
        else:
            norms[names[module]] = inputs[0].grad_fn

    # Exact types, since a subclass may standardise its weights or normalise in its own way.
    watched = [
        module
        for module in names
        if type(module).__name__ in ("Conv2d", "Conv2dSame")
        or (type(module) in (nn.BatchNorm2d, BatchNormAct2d) and module.weight is not None)
    ]
    hooks = [module.register_forward_hook(record) for module in watched]
    with torch.enable_grad():
        waiting = [output.grad_fn for output in network(example)]
    for hook in hooks:
        hook.remove()
    readers = Counter(waiting)
    while waiting:
        for node, _ in waiting.pop().next_functions:
            readers[node] += 1
            if node is not None and readers[node] == 1:
                waiting.append(node)
    return {
        name: sources[node]
        for name, node in norms.items()
        if node in sources and readers[node] == 1 and calls[sources[node]] == 1
    }


class _Scaled(nn.Module):
    def __init__(self, gain: Tensor) -> None:
        super().__init__()
        self.gain = gain

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.gain

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self.gain


@contextmanager
def trainable(network: nn.Module) -> Iterator[None]:
    """Inside, the parameters are the unfused weights, so learning rates mean what they did."""
    # Some convolutions have a parameter of that name, which is no doing of ours.
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    fused = [module for module in convolutions if "gain" in dict(module.named_buffers())]
    network.requires_grad_(True)
    for convolution in fused:
        scaled = _Scaled(convolution.get_buffer("gain"))
        parametrize.register_parametrization(convolution, "weight", scaled)
    try:
        yield
    finally:
        for convolution in fused:
            parametrize.remove_parametrizations(convolution, "weight")
        network.requires_grad_(False).zero_grad()
