"""The runtime says where networks run, and in what precision."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from ctmil.config.settings import Hardware
from ctmil.errors import InputError
from ctmil.runtime.progress import say
from ctmil.runtime.ranks import ranks

# A CPU is fastest while a chunk's activations fit its cache; a GPU needs far more to be busy.
_CHUNK_PIXELS = {"cpu": 8 * 256**2, "mps": 32 * 256**2, "cuda": 64 * 256**2}
_GENERATOR_LOCK = threading.RLock()


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    fixed_chunk_slices: int | None = None

    @classmethod
    def choose(cls, hardware: Hardware) -> Self:
        # Ranks cannot exchange the tensors of an Apple GPU.
        mps = torch.mps.is_available() and ranks().count == 1
        kind: str = hardware.device
        present = {"cuda": kind in ("auto", "cuda") and _cuda_works(), "mps": mps, "cpu": True}
        if kind == "auto":
            kind = next(name for name, found in present.items() if found)
        elif not present[kind]:
            raise InputError(f"No {kind} device can be used here. Use --set hardware.device=auto.")
        if kind == "cuda" and ranks().count > 1:
            _take_own_gpu()
        half = hardware.precision == "bfloat16" or (
            hardware.precision == "auto" and _has_bfloat16(kind)
        )
        dtype = torch.bfloat16 if half else torch.float32
        ranks().agree(
            (kind, half),
            "The ranks differ in device or precision. Set hardware.device and hardware.precision.",
        )
        return cls(torch.device(kind), dtype, hardware.chunk_slices)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def chunk_slices(self, size: int) -> int:
        """Returns how many images of this side go through a trunk at once."""
        return self.fixed_chunk_slices or max(1, _CHUNK_PIXELS[self.device.type] // size**2)

    def spare_bytes(self) -> int:
        """This much of the device's own memory may hold training data. A CPU has none."""
        return torch.cuda.mem_get_info()[0] // 4 if self.device.type == "cuda" else 0

    def __str__(self) -> str:
        return f"{self.device.type}, {str(self.dtype).removeprefix('torch.')}"


def upload(values: ArrayLike | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copies to the device. From pinned memory, the host need not wait for the GPU's work."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _cuda_works() -> bool:
    """If an NVIDIA GPU is present but of no use to this torch, it says why and how to mend that."""
    if torch.cuda.is_available():
        index = int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count()
        try:
            torch.ones(1, device=f"cuda:{index}").add_(1).item()
        except RuntimeError as error:
            if "no kernel image" not in str(error):
                raise
            cause = f"it was not built for a {torch.cuda.get_device_name(index)}"
        else:
            return True
    elif shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
        cause = f"it found no working GPU with a driver for CUDA {torch.version.cuda}"
        cause = cause if torch.version.cuda else "it was built without CUDA"
    else:
        return False
    say(
        f"PyTorch cannot use an NVIDIA GPU here, because {cause}. To use one, install the build of "
        "torch that suits the GPU and its driver: see pytorch.org/get-started."
    )
    return False


def _take_own_gpu() -> None:
    index, gpus = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if index >= gpus:
        raise InputError(
            f"This machine has more ranks than its {gpus} GPU(s). Give torchrun "
            "--nproc-per-node gpu, or use --set hardware.device=cpu."
        )
    torch.cuda.set_device(index)


def _has_bfloat16(kind: str) -> bool:
    """Only hardware counts, since emulated bfloat16 is slower than float32."""
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    native = kind == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    # Torch and oneDNN can each be held to fewer instructions than the CPU has.
    held = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith(("SSE", "AVX2"))
    return bool(native and torch.backends.cpu.get_cpu_capability() == "AVX512" and not held)


@contextmanager
def seeded(*keys: int) -> Iterator[np.random.Generator]:
    """Inside, random numbers depend on the keys alone. The caller's torch state is put back.

    All threads share torch's generator, so they take turns inside.
    """
    rng = np.random.default_rng([len(keys), *keys])
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        yield rng
