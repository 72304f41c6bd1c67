"""Checkpoints let a run go on after a stop, exactly as it would have gone on without one."""

import math
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ctmil.runtime.executor import once
from ctmil.runtime.ranks import Ranks, ranks
from ctmil.runtime.tensors import Saved, nest, on_cpu, read_if_whole, unnest, write_tensors

type History = list[dict[str, float]]
"""Each epoch has the mean of every term of the loss and, if there is one, `validation`."""

_INTERVAL_SECONDS = 60.0
# On a slow disk, the interval grows to this many times what a checkpoint takes to write.
_WORK_PER_WRITE = 20


@dataclass
class Progress:
    steps: int = 0
    history: History = field(default_factory=list)
    losses: list[dict[str, float]] = field(default_factory=list)
    """These are the losses of each step in the present epoch."""
    best_loss: float = math.inf
    best_epoch: int = 0
    best_state: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoints:
    """An unfinished run keeps its work in a folder inside its output."""

    out: Path

    @property
    def folder(self) -> Path:
        return self.out / "checkpoints"

    def resume(self, name: str, work: Callable[[Path], Saved], group: Ranks | None = None) -> Saved:
        """Returns the result of an earlier attempt, or else that of `work`.

        The `group` does the work together. It is given the path for its loop's `Checkpoint`.
        """
        group = group or ranks()
        finished = self.folder / f"{name}.safetensors"
        if (saved := group.on_rank_zero(lambda: read_if_whole(finished))) is None:
            saved = work(self.unfinished(name))
            if group.first:
                write_tensors(finished, saved.tensors, saved.details)
                self.unfinished(name).unlink(missing_ok=True)
        return saved

    def unfinished(self, name: str) -> Path:
        return self.folder / f"{name}.unfinished.safetensors"

    @once
    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Checkpoint:
    """It holds the state inside one loop.

    `rng`, and torch's `generator` if it is given, must be all that the loop draws from.
    """

    def __init__(
        self, path: Path, rng: np.random.Generator, generator: torch.Generator | None = None
    ) -> None:
        self.path, self._rng, self._generator = path, rng.bit_generator, generator
        self._started = time.monotonic()
        self._due = self._started + _INTERVAL_SECONDS
        self._before_epoch: Mapping[str, Any] = self._rng.state

    @property
    def seconds(self) -> float:
        """This much time was spent on the loop, before any interruption too."""
        return time.monotonic() - self._started

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, progress: Progress, module: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        now = time.monotonic()
        parts = {"module": module.state_dict(), "best": progress.best_state}
        for index, weight in enumerate(_weights(optimiser)):
            parts[f"optimiser.{index}"] = optimiser.state.get(weight, {})
        if self._generator is not None:
            parts["generator"] = {"state": self._generator.get_state()}
        details = {
            "progress": vars(progress) | {"best_state": {}},
            "rng": self._rng.state,
            "rng_before_epoch": self._before_epoch,
            "seconds": self.seconds,
        }
        write_tensors(self.path, nest(parts), details)
        self._due = now + max(_INTERVAL_SECONDS, _WORK_PER_WRITE * (time.monotonic() - now))

    def restore(
        self, module: nn.Module, optimiser: torch.optim.Optimizer, group: Ranks
    ) -> Progress:
        """Without a whole checkpoint, nothing changes and the loop starts afresh."""
        if (saved := group.on_rank_zero(lambda: read_if_whole(self.path))) is None:
            return Progress()
        # These are copies, since Windows cannot replace a file that is still mapped into memory.
        tensors, details = on_cpu(saved.tensors), saved.details
        module.load_state_dict(unnest(tensors, "module"))
        for index, weight in enumerate(_weights(optimiser)):
            for name, value in unnest(tensors, f"optimiser.{index}").items():
                # Fused optimisers take for granted that a moment is laid out like its weight.
                like = weight if value.shape == weight.shape else value.to(weight.device)
                optimiser.state[weight][name] = torch.empty_like(like).copy_(value)
        if self._generator is not None:
            self._generator.set_state(tensors["generator/state"])
        self._rng.state, self._before_epoch = details["rng"], details["rng_before_epoch"]
        self._started -= details["seconds"]
        return Progress(**details["progress"] | {"best_state": unnest(tensors, "best")})

    def remaining[Batch](
        self, epochs: Iterable[Iterable[Batch]], progress: Progress
    ) -> Iterator[Iterable[Batch]]:
        """An epoch that was cut off is drawn again as it was, less the batches already taken."""
        epochs = iter(epochs)
        if progress.steps:
            present = self._rng.state
            _skip(epochs, len(progress.history))
            self._rng.state = self._before_epoch
            rest = iter(next(epochs))
            _skip(rest, len(progress.losses))
            self._rng.state = present
            yield rest
        self._before_epoch = self._rng.state
        for batches in epochs:
            yield batches
            self._before_epoch = self._rng.state


def _weights(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


def _skip(items: Iterator[object], count: int) -> None:
    deque(islice(items, count), maxlen=0)
