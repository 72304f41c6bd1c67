"""Where and in what precision networks run."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import torch

from ctmil.config.settings import Hardware
from ctmil.errors import InputError
from ctmil.runtime.memory import keep_freed_memory
from ctmil.runtime.ranks import ranks

# A CPU is fastest while a chunk's activations fit its cache; a GPU needs far more to be busy.
_CHUNK_PIXELS = {"cpu": 8 * 256**2, "mps": 32 * 256**2, "cuda": 64 * 256**2}
_GENERATOR_LOCK = threading.RLock()


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    fixed_chunk_slices: int | None = None
    integers: bool = False
    """Whether a trunk that is fit for it runs in int8."""

    @classmethod
    def choose(cls, hardware: Hardware) -> Self:
        # Ranks cannot exchange the tensors of an Apple GPU.
        mps = torch.mps.is_available() and ranks().count == 1
        present = {"cuda": torch.cuda.is_available(), "mps": mps, "cpu": True}
        kind: str = hardware.device
        if kind == "auto":
            kind = next(name for name, found in present.items() if found)
        elif not present[kind]:
            raise InputError(f"There is no {kind} device here. Use --set hardware.device=auto.")
        if kind == "cuda" and ranks().count > 1:
            _take_own_gpu()
        half = hardware.precision == "bfloat16" or (
            hardware.precision == "auto" and _has_bfloat16(kind)
        )
        dtype = torch.bfloat16 if half else torch.float32
        integers = kind == "cpu" and hardware.precision == "auto" and _has_int8()
        ranks().agree(
            (kind, half, integers),
            "The ranks differ in device or precision. Set hardware.device and hardware.precision.",
        )
        if kind == "cpu":
            keep_freed_memory()
        return cls(torch.device(kind), dtype, hardware.chunk_slices, integers)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def chunk_slices(self, size: int) -> int:
        """How many images of this side go through a trunk at once."""
        return self.fixed_chunk_slices or max(1, _CHUNK_PIXELS[self.device.type] // size**2)

    def __str__(self) -> str:
        return f"{self.device.type}, {str(self.dtype).removeprefix('torch.')}"


def _take_own_gpu() -> None:
    index, gpus = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= gpus:
        raise InputError(
            f"This machine has more ranks than its {gpus} GPU(s). Give torchrun "
            "--nproc-per-node gpu, or use --set hardware.device=cpu."
        )
    torch.cuda.set_device(index)


def _has_bfloat16(kind: str) -> bool:
    """In hardware: emulated bfloat16 is slower than float32."""
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    native = kind == "cpu" and torch.cpu._is_avx512_bf16_supported()
    # oneDNN can be held to fewer instructions than the CPU has.
    return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


@cache
def _has_int8() -> bool:
    """Tried and not looked up: without VNNI, oneDNN silently saturates its sums at 16 bits."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    weight, one = torch.full((1, 16, 1, 1), 127, dtype=torch.int8), torch.ones(1)
    layout = ([1, 1], [0, 0], [1, 1], 1)
    try:
        packed = torch.ops.onednn.qconv_prepack(weight, one, 1.0, 0, *layout)
        operands = (torch.full((1, 16, 4, 4), 255, dtype=torch.uint8), 1.0, 0, packed, one)
        result = (1.0, 0, torch.float32, "none", list[float](), "")
        sums = torch.ops.onednn.qconv_pointwise(*operands, one.long() * 0, None, *layout, *result)
    except (AttributeError, RuntimeError):
        return False
    return bool((sums == 16 * 255 * 127).all())


@contextmanager
def seeded(*keys: int) -> Iterator[np.random.Generator]:
    """Random numbers that depend on the keys alone. The caller's torch state is put back.

    All threads share torch's generator, so they take turns inside.
    """
    rng = np.random.default_rng([len(keys), *keys])
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield rng
