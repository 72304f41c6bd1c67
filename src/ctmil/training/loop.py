"""This one loop trains every network."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ctmil.errors import InputError
from ctmil.runtime.progress import Advance
from ctmil.training.checkpoint import Checkpoint, History, Progress
from ctmil.training.parallel import DataParallel

_STEPS_UNREAD = 50
"""Losses are read this many steps at a time, since reading one waits for a GPU to finish."""


class Objective[Batch](ABC):
    """An objective says what learns, and what it minimises on a batch."""

    module: nn.Module
    parallel = DataParallel()

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Returns the named terms of the loss."""

    def differentiate(self, batch: Batch) -> Mapping[str, Tensor]:
        losses = self.losses(batch)
        torch.stack(list(losses.values())).sum().backward()
        return losses

    def after_step(self) -> None:  # noqa: B027
        """By default nothing follows a step."""

    def validation_loss(self) -> float | None:
        """Without one, the last step's weights are kept."""
        return None


@dataclass(frozen=True)
class Schedule:
    steps: int
    """It counts the steps of all epochs together."""
    cosine: bool = True
    keep_best: bool = False
    patience: int | None = None

    def rate_factor(self, step: int) -> float:
        return (1 + math.cos(math.pi * step / self.steps)) / 2 if self.cosine else 1


def fit[Batch](
    objective: Objective[Batch],
    optimiser: torch.optim.Optimizer,
    epochs: Iterable[Iterable[Batch]],
    schedule: Schedule,
    advance: Advance,
    checkpoint: Checkpoint | None = None,
) -> History:
    """`advance` is given fractions that add up to 1."""
    module, group, progress = objective.module, objective.parallel.group, Progress()
    if checkpoint:
        progress = checkpoint.restore(module, optimiser, group)
        epochs = checkpoint.remaining(epochs, progress)
        advance(progress.steps / schedule.steps)
    for epoch, batches in enumerate(epochs, len(progress.history)):
        pending: list[Mapping[str, Tensor]] = []
        for batch in batches:
            for weights in optimiser.param_groups:
                rate = weights.setdefault("initial_lr", weights["lr"])
                weights["lr"] = rate * schedule.rate_factor(progress.steps)
            pending.append(_step(objective, optimiser, batch))
            progress.steps += 1
            if progress.steps % _STEPS_UNREAD == 0:
                progress.losses += _read(pending)
                _refuse_divergence(progress.losses[-_STEPS_UNREAD:], epoch)
            if checkpoint and group.first and checkpoint.due:
                progress.losses += _read(pending)
                checkpoint.save(progress, module, optimiser)
            advance(1 / schedule.steps)
        steps, progress.losses = progress.losses + _read(pending), []
        _refuse_divergence(steps, epoch)
        progress.history.append({n: sum(step[n] for step in steps) / len(steps) for n in steps[0]})
        if (own := objective.validation_loss()) is None:
            continue
        # Ranks that rounded differently must still stop at the same epoch.
        progress.history[-1]["validation"] = validation = group.all_gather([own])[0]
        _refuse_divergence(progress.history[-1:], epoch)
        if validation < progress.best_loss:
            progress.best_loss, progress.best_epoch = validation, epoch
            progress.best_state = copy.deepcopy(module.state_dict()) if schedule.keep_best else {}
        elif schedule.patience and epoch - progress.best_epoch >= schedule.patience:
            break
    if progress.best_state:
        module.load_state_dict(progress.best_state)
    advance(1 - progress.steps / schedule.steps)
    return progress.history


def _step[Batch](
    objective: Objective[Batch], optimiser: torch.optim.Optimizer, batch: Batch
) -> dict[str, Tensor]:
    losses = {
        name: objective.parallel.mean(loss.detach())
        for name, loss in objective.differentiate(batch).items()
    }
    objective.parallel.average_gradients(objective.module)
    optimiser.step()
    optimiser.zero_grad()
    objective.after_step()
    return losses


def _read(pending: list[Mapping[str, Tensor]]) -> list[dict[str, float]]:
    """Empties the list, and returns its losses as numbers."""
    terms = [loss.float() for step in pending for loss in step.values()]
    numbers = iter(torch.stack(terms).cpu().tolist() if terms else [])
    steps = [{name: next(numbers) for name in step} for step in pending]
    pending.clear()
    return steps


def _refuse_divergence(steps: History, epoch: int) -> None:
    for name, loss in (term for step in steps for term in step.items()):
        if not math.isfinite(loss):
            raise InputError(
                f"The {name} loss became {loss} in epoch {epoch + 1}: the weights have diverged. "
                "Lower the learning rate (training.learning_rate or pretraining.learning_rate)."
            )
