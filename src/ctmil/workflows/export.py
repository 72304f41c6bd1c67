"""`ctmil export` writes a model as one ONNX file."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from torch import nn
from torch.onnx import OnnxExporterError

from ctmil.errors import InputError
from ctmil.model import Model, ModelConfig, load
from ctmil.model.graph import build_graph
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.text import Summary
from ctmil.runtime.files import write_bytes
from ctmil.runtime.progress import say
from ctmil.workflows.options import PathLike

_PRODUCER = "ctmil"
# Protocol buffers end at 2 GiB, and the graph needs room beside the weights.
_MOST_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Exported:
    out: Path
    shapes: dict[str, str]
    """These are the shapes of the graph's input and outputs."""
    metadata: dict[str, Any]
    ok: bool = True

    def summary(self) -> Summary:
        return Summary(
            [["tensor", "shape"], *map(list, self.shapes.items())],
            [f"Targets: {', '.join(self.metadata['targets'])}", f"Model: {self.out}"],
        )


def export(run: PathLike, *, out: PathLike, trunk: nn.Module | None = None) -> Exported:
    """The graph takes one scan's prepared images, and gives the whole ensemble's scores."""
    path = Path(out)
    _refuse_other_work(path)
    model = load(run, set={"hardware.device": "cpu", "hardware.precision": "float32"}, trunk=trunk)
    if model.config.embedding_shape:
        raise InputError(
            f"{run}: this model takes embeddings, and an export starts from images. Use "
            "ctmil.load(run).predict(array), or train on the scans with your encoder as trunk=."
        )
    model = model.for_new_scans()
    _refuse_too_large(model, run)
    say(f"Tracing {sum(map(len, model.members))} networks")
    try:
        proto = build_graph(model)
    except OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{run}: PyTorch cannot export this model, whose trunk is "
            f"{model.config.trunk.name} ({cause}). Upgrade torch and onnxscript, or train "
            "with another trunk.name."
        ) from error
    metadata = _metadata(model.config)
    proto.producer_name, proto.producer_version = _PRODUCER, version("ctmil")
    onnx.helper.set_model_props(proto, {_PRODUCER: json.dumps(metadata)})
    _refuse_other_work(path)
    write_bytes(path, proto.SerializeToString())
    ends = [*proto.graph.input, *proto.graph.output]
    return Exported(path, {end.name: _shape(end) for end in ends}, metadata)


def _refuse_other_work(path: Path) -> None:
    if path.exists() and not _is_export(path):
        raise InputError(
            f"{path} exists and is not a ctmil export, so ctmil will not overwrite it. "
            "Give --out a new file, such as model.onnx."
        )


def _is_export(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        return False
    try:
        return bool(onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER)
    except DecodeError:
        return False


def _refuse_too_large(model: Model, run: PathLike) -> None:
    networks = [*model.encoders, *(member.network for fold in model.members for member in fold)]
    size = sum(tensor.nbytes for network in networks for tensor in network.state_dict().values())
    if size > _MOST_BYTES:
        raise InputError(
            f"{run}: the weights take {size / 1e9:.1f} GB, and an ONNX file holds "
            f"{_MOST_BYTES / 1e9:g}. Train with fewer validation.members or validation.folds, a "
            "smaller trunk, or trunk.frozen=true."
        )


def _metadata(model: ModelConfig) -> dict[str, Any]:
    """The keys are named one by one, since the config also tells of the training scans."""
    slice_thresholds = zip(model.slice_rule.thresholds, model.slice_labelled, strict=True)
    return {
        "format": 1,
        "preset": model.preset,
        "preprocessing": model.preprocessing.model_dump(mode="json"),
        "preparation": _preparation(model.preprocessing),
        "targets": list(model.outputs),
        "thresholds": list(model.scan_rule.thresholds),
        "exclusive": list(map(list, model.scan_rule.decided_together)),
        "slice_thresholds": [value if known else None for value, known in slice_thresholds],
        "slice_exclusive": list(map(list, model.slice_rule.decided_together)),
        "grid": vars(model.grid),
    }


def _preparation(recipe: Recipe) -> dict[str, str]:
    """Puts the recipe in words, for a reader without ctmil."""
    subject = "the body's box over all slices" if recipe.crop else "the whole image"
    side = "3% more than its longer side" if recipe.crop else "its longer side"
    if recipe.field_of_view_mm:
        side = f"{recipe.field_of_view_mm:g} mm"
    return {
        "orientation": "Slices run from feet to head, rows from front to back, and columns from "
        "the patient's right to left. 8-bit images keep their layout and their files' order.",
        "windows": "A channel for each: round(255 * clip((HU - level) / width + 0.5, 0, 1)). "
        "8-bit images pass through.",
        "crop": f"A square in millimetres, centred on {subject} and measuring {side}. "
        "What lies outside the image is 0.",
        "resize": f"To {recipe.size} pixels a side, bilinear with antialiasing, as in Pillow.",
    }


def _shape(tensor: onnx.ValueInfoProto) -> str:
    return " × ".join(d.dim_param or str(d.dim_value) for d in tensor.type.tensor_type.shape.dim)
