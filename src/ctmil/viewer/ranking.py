"""Each scan gets a row in the viewer's list, with the keys by which the list is sorted."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ctmil.viewer.annotations import clear_class
from ctmil.viewer.archive import Entry, Index


@dataclass(frozen=True)
class Row:
    """It describes the output that matters most. A higher key comes first, and None comes last."""

    name: str
    target: str
    label: int | None = None
    probability: float | None = None
    predicted: bool | None = None
    error: float | None = None
    """It is the distance from the label, plus 1 if the decision is wrong."""
    doubt: float | None = None
    """Only a label that is probably wrong has one."""
    worth: float | None = None
    """Only a scan that is worth annotating has one."""


class Ranking:
    def __init__(self, index: Index) -> None:
        self._outputs = [
            (output, at, value, value == clear_class(target))
            for at, target in enumerate(index.targets)
            for value, output in enumerate(target.outputs, len(target.classes) == 2)
        ]
        confidences: dict[tuple[int, int], list[float]] = {}
        for entry in index.entries:
            labels = self._by_output([given.label for given in entry.given])
            for output, probability in enumerate(entry.probabilities):
                if (label := labels[output]) is not None:
                    confidences.setdefault((output, label), []).append(abs(1 - label - probability))
        self._usual = {key: fmean(values) for key, values in confidences.items()}

    def row(self, entry: Entry, classes: Sequence[int | None], outlined: bool) -> Row:
        """`classes` are the scan's present labels, by target."""
        labels = self._by_output(classes)
        if not entry.probabilities:
            return Row(entry.name, self._outputs[0][0], labels[0])
        rows = [self._of_output(entry, at, label, outlined) for at, label in enumerate(labels)]

        def interest(at: int) -> tuple[bool, bool, float]:
            wrong = (rows[at].error or 0) >= 1
            return (
                wrong,
                not self._outputs[at][3],
                (wrong and rows[at].error) or entry.probabilities[at],
            )

        keys: dict[str, Any] = {
            key: max((v for row in rows if (v := getattr(row, key)) is not None), default=None)
            for key in ("error", "doubt", "worth")
        }
        return Row(**vars(rows[max(range(len(rows)), key=interest)]) | keys)

    def _of_output(self, entry: Entry, at: int, label: int | None, outlined: bool) -> Row:
        name, _, _, is_clear = self._outputs[at]
        probability, predicted = entry.probabilities[at], entry.predicted[at]
        error = doubt = worth = None
        if label is not None:
            gap, wrong = abs(label - probability), predicted != label
            error = gap + wrong
            # Confident learning (Northcutt et al., 2021): the model is surer of the other class
            # than it is, on average, of that class's own scans.
            if wrong and gap > 0.5 and gap >= self._usual.get((at, 1 - label), 0.5):
                doubt = gap
        if label != 0 and not outlined and not is_clear:
            # An outline teaches most where a finding is missed, and a label where the model wavers.
            worth = 2 - probability if label else 1 - abs(2 * probability - 1)
        return Row(entry.name, name, label, probability, predicted, error, doubt, worth)

    def _by_output(self, classes: Sequence[int | None]) -> list[int | None]:
        return [
            None if classes[at] is None else int(classes[at] == value)
            for _, at, value, _ in self._outputs
        ]
