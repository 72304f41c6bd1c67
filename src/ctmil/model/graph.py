"""A model is traced into an ONNX graph.

Each encoder is traced on one slice and looped over the scan. So a trunk needs no support for free
shapes, and a long scan holds one slice's activations at a time.
"""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import compose, helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from ctmil.model.model import Model
from ctmil.networks import Encoder
from ctmil.preprocessing.crop import CropTransform
from ctmil.training.member import Bag

_OPSET = 18
_IMAGES, _SLICES = "images", "slices"
# Any count will do but 0 and 1, which tracing takes for constants.
_EXAMPLE_SLICES = 7


class _OneSlice(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, image: Tensor) -> Tensor:
        maps: Tensor = self.encoder(image[None])
        return maps[0]


class _Networks(nn.Module):
    def __init__(self, model: Model, outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.outputs = model, outputs
        self.networks = nn.ModuleList(member.network for fold in model.members for member in fold)

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        images, *maps = inputs
        encoders, whole = self.model.encoders, CropTransform.even((1, 1), (1, 1))
        bag = Bag(lambda encoder: maps[encoders.index(encoder)], lambda: images, whole)
        scores = self.model.score(bag)
        return [getattr(scores, name) for name in self.outputs]


def build_graph(model: Model) -> onnx.ModelProto:
    """`model` must be on the CPU, in float32. The outputs are named as in `EnsembleOutput`."""
    recipe, encoders = model.config.preprocessing, model.encoders
    shape = (recipe.channels, recipe.size, recipe.size)
    names = [f"maps_{number}" for number in range(len(encoders))]
    outputs = ["probabilities", "slice_scores"]
    if not model.members[0][0].network.maps_by_gradient:
        outputs.append("heat")
    example = [torch.zeros(_EXAMPLE_SLICES, *shape, dtype=torch.uint8)]
    example += [torch.zeros(_EXAMPLE_SLICES, *e.map_shape, e.features) for e in encoders]
    free = [{0: torch.export.Dim(_SLICES, min=1)}] * len(example)
    whole = _trace(_Networks(model, outputs), example, [_IMAGES, *names], outputs, [free])
    graph = whole.graph
    for encoder, name in zip(encoders, names, strict=True):
        image = torch.zeros(shape, dtype=torch.uint8)
        body = _trace(_OneSlice(encoder), image, ["image"], ["features"]).graph
        compose.add_prefix_graph(body, f"{name}/", inplace=True)
        loop = helper.make_node("Scan", [_IMAGES], [name], body=body, num_scan_inputs=1)
        graph.node.insert(0, loop)
    graph.value_info.extend(graph.input[1:])
    del graph.input[1:]
    return whole


def _trace(
    module: nn.Module, example: Any, inputs: list[str], outputs: list[str], free: Any = None
) -> onnx.ModelProto:
    with torch.no_grad(), _quiet():
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=free,
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    # The exporter notes each node's stack trace, which names the user's folders.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals, on which a user cannot act."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
