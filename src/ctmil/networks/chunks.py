"""Long scans pass through a network in chunks, so that memory stays bounded."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ctmil.errors import InputError
from ctmil.runtime.device import Runtime
from ctmil.runtime.executor import side_by_side
from ctmil.runtime.memory import is_out_of_memory

FEATURE_CHUNK_SLICES = 128
"""A head on stored features needs far less memory for a slice than a trunk does."""


@dataclass
class Chunks:
    """This many slices go through at once. The number is halved when memory runs out."""

    slices: int

    def map(self, function: Callable[[Tensor], Tensor], slices: Tensor) -> Tensor:
        """Returns `function(slices)`, with the same gradient, if it treats each slice alone.

        One chunk's activations are held at a time: the last is kept, as the backward pass starts
        there, and the others are computed again when it reaches them.
        """
        if len(slices) <= self.slices:
            return function(slices)
        if not torch.is_grad_enabled():
            return torch.cat([function(chunk) for chunk in slices.split(self.slices)])
        # Nothing here is random, and resetting torch's generator would disturb other threads.
        results = [
            checkpoint(function, chunk, use_reentrant=False, preserve_rng_state=False)
            for chunk in slices[: -self.slices].split(self.slices)
        ]
        return torch.cat([*results, function(slices[-self.slices :])])

    def until_it_fits[T](self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            if self.slices == 1:
                raise InputError(
                    "The GPU ran out of memory even on one slice at a time. Stop what else runs on "
                    "it, use --set hardware.device=cpu, or train with a smaller preprocessing.size "
                    "or trunk."
                )
            self.slices //= 2


def in_chunks(function: Callable[[Tensor], Tensor], slices: Tensor, chunk_slices: int) -> Tensor:
    """Works like `Chunks.map`, in smaller chunks if the forward pass needs them."""
    if torch.compiler.is_exporting():
        return function(slices)
    chunks = Chunks(chunk_slices)
    return chunks.until_it_fits(lambda: chunks.map(function, slices))


def over_images(function: Callable[[Tensor], Tensor], images: Tensor, runtime: Runtime) -> Tensor:
    """Runs a network that treats each image alone, without gradients, in the runtime's precision.

    On a CPU each thread takes its own images. Threads that share an operation wait for each other
    at its end, which costs most of their time if another program has one of the cores.
    """

    @torch.no_grad()
    def infer(chunk: Tensor) -> Tensor:
        with runtime.autocast():
            return function(chunk)

    most = runtime.chunk_slices(images.shape[-1])
    run = partial(in_chunks, infer, chunk_slices=most)
    if runtime.device.type != "cpu" or torch.compiler.is_exporting():
        return run(images)
    threads = torch.get_num_threads()
    count = threads * math.ceil(len(images) / (threads * most))
    return torch.cat(side_by_side(run, images.tensor_split(min(count, len(images)))))
