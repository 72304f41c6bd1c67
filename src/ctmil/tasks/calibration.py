"""A calibration turns logits into probabilities, and probabilities into decisions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.config.inputs import Section


@dataclass(frozen=True)
class Sample:
    """Labelled rows, which are scans or slices, each standing for `weights` rows of the cohort."""

    labels: NDArray[np.float32]
    """[row, output], with NaN for unknown."""
    weights: NDArray[np.float64]

    @property
    def prevalence(self) -> NDArray[np.float64]:
        """Each output has this share of positives. It is a half if the rows show one class only."""
        positive, negative = (self.weights @ (self.labels == value) for value in (1, 0))
        both = (positive > 0) & (negative > 0)
        return np.asarray(np.where(both, positive / np.where(both, positive + negative, 1), 0.5))


class Calibration(Section):
    """The probability is σ(slope · logit + intercept), with one of each for every output."""

    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]
    thresholds: tuple[float, ...]
    exclusive: tuple[tuple[int, int], ...] = ()
    """These ranges of outputs share a softmax."""
    by_likeliest: bool = True
    """In those ranges the likeliest class is the decision. Otherwise the thresholds decide."""

    @property
    def decided_together(self) -> tuple[tuple[int, int], ...]:
        return self.exclusive if self.by_likeliest else ()

    @classmethod
    def concatenate(cls, parts: Sequence[Calibration]) -> Calibration:
        starts = np.cumsum([0, *(len(part.slopes) for part in parts)]).tolist()
        return cls(
            slopes=sum((part.slopes for part in parts), ()),
            intercepts=sum((part.intercepts for part in parts), ()),
            thresholds=sum((part.thresholds for part in parts), ()),
            exclusive=tuple(
                (at + start, at + stop)
                for at, part in zip(starts, parts, strict=False)
                for start, stop in part.exclusive
            ),
        )

    def then(self, second: Calibration) -> Calibration:
        """Returns the calibration that applies `second` to this one's log odds."""
        slopes = np.multiply(self.slopes, second.slopes)
        intercepts = np.multiply(self.intercepts, second.slopes) + second.intercepts
        changes = {"slopes": tuple(slopes.tolist()), "intercepts": tuple(intercepts.tolist())}
        return self.model_copy(update=changes | {"thresholds": second.thresholds})

    def log_odds(self, logits: Tensor) -> Tensor:
        return logits * logits.new_tensor(self.slopes) + logits.new_tensor(self.intercepts)

    def probabilities(self, logits: Tensor) -> Tensor:
        """The last axis of `logits` is the output."""
        # Confident scans would tie in float32, but that is all that many ONNX runtimes have.
        logits = logits.to(torch.float32 if torch.compiler.is_exporting() else torch.float64)
        scaled = self.log_odds(logits)
        columns = list(scaled.sigmoid().unbind(-1))
        for start, stop in self.exclusive:
            columns[start:stop] = scaled[..., start:stop].softmax(dim=-1).unbind(-1)
        return torch.stack(columns, dim=-1)

    def threshold(self, output: int) -> float | None:
        """There is none where the likeliest class is the decision."""
        shared = any(start <= output < stop for start, stop in self.decided_together)
        return None if shared else self.thresholds[output]

    def decide(self, probabilities: NDArray[np.float64]) -> NDArray[np.bool_]:
        decisions = probabilities >= np.array(self.thresholds)
        for start, stop in self.decided_together:
            likeliest = probabilities[..., start:stop].argmax(axis=-1)
            decisions[..., start:stop] = likeliest[..., None] == np.arange(stop - start)
        return decisions
