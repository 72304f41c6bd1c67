"""The loop that trains every network."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

import torch
from torch import Tensor, nn

from ctmil.errors import InputError
from ctmil.runtime.progress import Advance

Batch = TypeVar("Batch", contravariant=True)
History = list[dict[str, float]]
"""For each epoch, the mean of every term of the loss and, if there is one, `validation`."""


class Objective(Protocol[Batch]):
    @property
    def module(self) -> nn.Module:
        """Everything that learns."""

    def losses(self, batch: Batch) -> Mapping[str, Tensor]:
        """Named terms, whose sum is minimised."""

    def after_step(self) -> None: ...

    def validation_loss(self) -> float | None: ...


@dataclass(frozen=True)
class Plan:
    steps: int
    """In all epochs together."""
    cosine: bool = True
    keep_best: bool = False
    patience: int | None = None


def fit(
    objective: Objective[Batch],
    optimiser: torch.optim.Optimizer,
    epochs: Iterable[Iterable[Batch]],
    plan: Plan,
    advance: Advance,
) -> History:
    """`advance` is given fractions that add up to 1."""
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: (1 + math.cos(math.pi * step / plan.steps)) / 2 if plan.cosine else 1,
    )
    history: History = []
    best_loss, best_epoch, best_state = math.inf, 0, None
    for epoch, batches in enumerate(epochs):
        terms = defaultdict(list)
        for batch in batches:
            losses = objective.losses(batch)
            for name, loss in losses.items():
                terms[name].append(_finite(loss.item(), name, epoch))
            torch.stack(list(losses.values())).sum().backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
            objective.after_step()
            advance(1 / plan.steps)
        history.append({name: sum(values) / len(values) for name, values in terms.items()})
        if (validation := objective.validation_loss()) is None:
            continue
        history[-1]["validation"] = _finite(validation, "validation", epoch)
        if validation < best_loss:
            best_loss, best_epoch = validation, epoch
            best_state = copy.deepcopy(objective.module.state_dict()) if plan.keep_best else None
        elif plan.patience and epoch - best_epoch >= plan.patience:
            break
    if best_state is not None:
        objective.module.load_state_dict(best_state)
    advance(1 - schedule.last_epoch / plan.steps)
    return history


def _finite(loss: float, name: str, epoch: int) -> float:
    if not math.isfinite(loss):
        raise InputError(
            f"The {name} loss became {loss} in epoch {epoch + 1}: the weights have diverged. "
            "Lower the learning rate (training.learning_rate or pretraining.learning_rate)."
        )
    return loss
