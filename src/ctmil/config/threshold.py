"""A rule says at which probability a scan is called positive."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

BALANCED = "balanced"
_FORM = re.compile(r"(?:(sensitivity|specificity) *[=:] *)?(\d*[.,]?\d+) *(%?)")


@dataclass(frozen=True)
class Threshold:
    kind: Literal["balanced", "sensitivity", "specificity", "fixed"]
    value: float = math.nan

    @classmethod
    def parse(cls, text: str) -> Self:
        if (word := text.strip().casefold()) == BALANCED:
            return cls("balanced")
        if found := _FORM.fullmatch(word):
            value = float(found[2].replace(",", ".")) / (100 if found[3] else 1)
            if found[1] and 0 < value <= 1:
                return cls("sensitivity" if found[1] == "sensitivity" else "specificity", value)
            if 0 < value < 1:
                return cls("fixed", value)
        raise ValueError(
            f"{text!r} is no rule for the threshold. Write balanced, sensitivity=0.95, "
            "specificity=0.9, or a probability between 0 and 1."
        )

    def choose(
        self, positives: Sequence[float], negatives: Sequence[float], prevalence: float
    ) -> float:
        """Takes the probabilities of training patients that the networks had left out.

        A new patient is as likely to fall in any of the n + 1 gaps between n such patients. So
        k misses are allowed where k / (n + 1) is at most the share that may be missed.
        """
        if self.kind == "fixed":
            return self.value
        if self.kind == "sensitivity" and len(positives):
            return float(sorted(positives)[self._rank(len(positives))])
        if self.kind == "specificity" and len(negatives):
            return math.nextafter(sorted(negatives)[-1 - self._rank(len(negatives))], math.inf)
        # For calibrated probabilities, this gives the best balanced accuracy.
        return prevalence

    @property
    def phrase(self) -> str:
        """It completes the words "the threshold was" in a Methods paragraph."""
        if self.kind == "balanced":
            return "the prevalence among the training patients"
        if self.kind == "fixed":
            return f"fixed at a probability of {self.value:g}"
        return f"chosen for a {self.kind} of {100 * self.value:g}% in inner validation"

    def _rank(self, count: int) -> int:
        allowed = math.floor((count + 1) * (1 - self.value) + 1e-9)
        return min(max(allowed, 1), count) - 1
