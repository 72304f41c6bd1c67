"""A plain convolutional trunk as a list of kernels."""

import operator
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx, nn

from ctmil.networks.shortcuts import Convolution


@dataclass
class Step:
    """A max-pooling, or a convolution with the sum and the ReLU that follow it."""

    layer: nn.Module
    source: int
    """An index among the values, of which the image is the first and each step adds one."""
    added: int | None = None
    rectified: bool = False

    def apply(self, values: list[Tensor]) -> Tensor:
        value: Tensor = self.layer(values[self.source])
        value = value if self.added is None else value + values[self.added]
        return value.relu() if self.rectified else value


class NotPlainError(Exception):
    """The trunk holds more than ungrouped convolutions, max-pooling, sums and ReLU."""


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not any(m.children())


def list_steps(trunk: nn.Module) -> tuple[list[Step], list[int]]:
    """The steps, and which of their values are the stages."""
    try:
        nodes: list[Any] = list(_Tracer().trace(trunk).nodes)
    except (ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise NotPlainError from error
    steps: list[Step] = []
    values = {nodes[0]: 0}
    for node in nodes[1:-1]:
        layer = trunk.get_submodule(node.target) if node.op == "call_module" else None
        inputs = [values[source] for source in node.all_input_nodes]
        values[node] = max(inputs, default=0)
        latest = steps[values[node] - 1] if values[node] else None
        open_ended = latest and isinstance(latest.layer, nn.Conv2d) and not latest.rectified
        if open_ended and len(node.all_input_nodes[inputs.index(values[node])].users) > 1:
            open_ended = False
        if isinstance(layer, nn.MaxPool2d) or _is_plain(layer):
            assert layer is not None
            steps.append(Step(layer, inputs[0]))
            values[node] = len(steps)
        elif latest and open_ended and isinstance(layer, nn.ReLU):
            latest.rectified = True
        elif latest and open_ended and node.target is operator.add and latest.added is None:
            latest.added = min(inputs)
        elif not isinstance(layer, nn.Identity):
            raise NotPlainError
    return steps, [values[node] for node in nodes[-1].args[0]]


def _is_plain(layer: nn.Module | None) -> bool:
    """A subclass may pad or standardise in its own way."""
    return (
        isinstance(layer, nn.Conv2d)
        and type(layer) in (nn.Conv2d, Convolution)
        and (layer.groups, layer.padding_mode) == (1, "zeros")
    )
