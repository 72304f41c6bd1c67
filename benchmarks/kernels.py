"""What each hand-made kernel or fusion gains, on the step that it was made for.

    python -m benchmarks.kernels [NAME ...]

Each step runs with the kernel and with its stock replacement in turn, on one thread, and is timed
by CPU time. A kernel stays in ctmil only while it gains at least 10%.
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import torch
from torch.nn import functional

from benchmarks.common import head_slices
from benchmarks.fine_tuning import ONE_TASK
from ctmil.config.loading import load_settings
from ctmil.methods import method_named
from ctmil.methods.pcrl import network as pcrl
from ctmil.methods.pcrl.objective import PCRLObjective
from ctmil.networks import Encoder, cpu_kernels, density, encoder, hilo, pooling, scaling
from ctmil.runtime.device import Runtime
from ctmil.runtime.memory import keep_freed_memory

Step = Callable[[], object]
ROUNDS = 15


def parts(preset: str):
    settings = load_settings(preset, changes={"trunk.weights": "random"})
    built = Encoder(settings.trunk, 1, settings.preprocessing.size)
    return settings, built, Runtime.choose(settings.hardware)


def encoding(preset: str, slices: int) -> Step:
    settings, built, runtime = parts(preset)
    images = torch.from_numpy(head_slices(slices, built.size, settings.preprocessing.crop))
    return lambda: built.encode_scan(images, runtime)


def head(preset: str, slices: int) -> Step:
    """The head's forward and backward pass on cached features."""
    settings, built, runtime = parts(preset)
    shape = settings.network.model_dump() | {"standardise": True}
    network = method_named("attention")(shape).build(built, len(ONE_TASK.slice_labelled)).head
    maps = torch.randn(slices, *built.map_shape, built.features).to(runtime.dtype)

    def step() -> None:
        for _ in range(5):
            with runtime.autocast():
                network(maps).bag_logits.sum().backward()

    return step


def pretraining() -> Step:
    settings, built, runtime = parts("patch-mil")
    objective = PCRLObjective(pcrl.PCRL(built.requires_grad_()), settings.pretraining, runtime)
    return partial(
        objective.differentiate, torch.rand(settings.pretraining.batch_patches, 1, 32, 32)
    )


def every_patch(patches):
    return patches, torch.arange(len(patches))


def plain_decoder(self, pyramid):
    *skips, maps = pyramid
    for block in self.blocks:
        maps = functional.interpolate(maps, skips[-1].shape[-1] if skips else self.side)
        maps = block(torch.cat([maps, skips.pop()], dim=1) if skips else maps)
    return self.head(maps).float()


def stock_local_maximum(images, reach):
    return functional.max_pool2d(images, 2 * reach + 1, 1, reach)


def standardise_then_multiply(features, layers, by):
    features = (features - by.mean.to(features.dtype)) * by.scale.to(features.dtype)
    return torch.cat([layer(features) for layer in layers], dim=-1)


def fused_attention(self, askers, sources, head_width):
    projected = (self.query(askers), *self.key_value(sources).chunk(2, dim=-1))
    heads = (part.unflatten(-1, (-1, head_width)).transpose(1, 2) for part in projected)
    return self.output(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


KERNELS = {
    "batch-norm fusion": (
        partial(encoding, "hlfsrnn", 8),
        patch.object(encoder, "fuse_batch_norm", lambda *_: None),
    ),
    "tiny convolutions": (
        partial(encoding, "patch-mil", 2),
        patch.object(cpu_kernels, "_TINY_SIDE", 0),
    ),
    "distinct patches": (
        partial(encoding, "patch-mil", 2),
        patch.object(encoder, "_distinct", every_patch),
    ),
    "local maximum": (
        partial(encoding, "auto", 8),
        patch.object(density, "_local_maximum", stock_local_maximum),
    ),
    "scaled weights": (
        partial(head, "quick", 64),
        patch.object(pooling, "scaled_linear", standardise_then_multiply),
    ),
    "filled vectors": (partial(head, "quick", 64), patch.object(scaling, "_VECTOR", 1)),
    "HiLo's attention": (
        partial(head, "hlfsrnn", 16),
        patch.object(hilo._Branch, "forward", fused_attention),
    ),
    "mixing after projection": (
        pretraining,
        patch.multiple(pcrl.Decoder, project=lambda _, maps: maps, forward_projected=plain_decoder),
    ),
}


def seconds(step: Step, context) -> float:
    with context:
        started = time.process_time()
        step()
        return time.process_time() - started


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    keep_freed_memory()
    for name in names or KERNELS:
        make, stock = KERNELS[name]
        ours = make()
        with stock:
            plain = make()
        ratios = [seconds(plain, stock) / seconds(ours, nullcontext()) for _ in range(ROUNDS + 1)]
        print(f"{name:<28}{statistics.median(ratios[1:]) - 1:+.0%}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
