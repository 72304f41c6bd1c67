"""Entrants that encode real head slices."""

import sys

import numpy as np
import timm
import torch

from benchmarks.common import head_samples, head_slices
from benchmarks.fine_tuning import ONE_TASK
from benchmarks.race import Work
from ctmil.config.loading import load_settings
from ctmil.methods import method_named
from ctmil.networks import Encoder
from ctmil.networks.encoder import cut_patches
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.device import Runtime
from ctmil.runtime.memory import keep_freed_memory

_SLICES = {"quick": 64, "auto": 64, "hlfsrnn": 32, "patch-mil": 16}
_PEER_BATCH_SLICES = 16


def ours(preset: str, **changes: object) -> Work:
    """`patch-mil` goes on to its prediction."""
    settings = _settings(preset, changes)
    runtime, shown = Runtime.choose(settings.hardware), settings.preprocessing
    images = torch.from_numpy(head_slices(_SLICES[preset], shown.size, shown.crop))
    encoder = Encoder(settings.trunk, 1, shown.size).to(runtime.device)
    method = method_named(settings.network.pooling)(settings.network.model_dump())
    network = method.build(encoder, 1).to(runtime.device)
    keep_freed_memory()

    def work() -> int:
        maps = encoder.encode_scan(images, runtime)
        if settings.trunk.patch_size:
            network(maps, None, ONE_TASK, runtime)
        return len(maps.cpu())

    return work


def plain(preset: str) -> Work:
    network, batches = _peer_inputs(preset, _PEER_BATCH_SLICES)

    @torch.inference_mode()
    def work() -> int:
        for batch in batches:
            network(batch)
        return _SLICES[preset]

    return work


def openvino(preset: str, precision: str) -> Work:
    # Without this package, OpenVINO falls back to a stub that sends nothing.
    sys.modules["openvino_telemetry"] = None
    import openvino

    # It is fastest on small batches, which stay in the CPU's cache.
    network, batches = _peer_inputs(preset, 4)
    last = torch.nn.Sequential(network, _Last())
    converted = openvino.convert_model(last, example_input=batches[0], input=batches[0].shape)
    compiled = openvino.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": precision})

    def work() -> int:
        for batch in batches:
            compiled(batch.numpy())
        return _SLICES[preset]

    return work


class _Last(torch.nn.Module):
    def forward(self, stages: list[torch.Tensor]) -> torch.Tensor:
        return stages[-1]


def _settings(preset: str, changes: dict[str, object]):
    # The speed does not depend on the weights' values, and VGG11's are half a gigabyte.
    weights = {"trunk.weights": "random"} if preset == "patch-mil" else {}
    return load_settings(preset, changes=changes | weights)


def _peer_inputs(preset: str, batch_slices: int) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """Whole slices, with pixels as small as those of the preset's crop."""
    settings, count = _settings(preset, {}), _SLICES[preset]
    size, side = settings.preprocessing.size, settings.trunk.patch_size
    if settings.preprocessing.crop:
        spans = [s.transform.rows for s in head_samples(Recipe(crop=True, eight_bit=True), count)]
        size = 8 * round(size / 8 * np.mean([span.limit / span.length for span in spans]))
    images = torch.from_numpy(head_slices(count, size)).repeat(1, 3, 1, 1) / 255
    batches = (
        [cut_patches(i, side) for i in images.split(1)] if side else images.split(batch_slices)
    )
    network = timm.create_model(settings.trunk.name, not side, features_only=True)
    return network.eval(), list(batches)
