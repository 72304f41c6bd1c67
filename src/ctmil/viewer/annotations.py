"""A change to a scan's label, slices or boxes keeps all three consistent, as `train` requires."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ctmil.cohort import words
from ctmil.config.inputs import Target
from ctmil.errors import InputError
from ctmil.viewer.archive import Box, Given

Count = Annotated[int, Field(ge=0, strict=True)]


class Change(BaseModel):
    """`label` sets the scan's class, and `slice` a slice's. `draw` and `erase` are for boxes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["label", "slice", "draw", "erase"]
    target: Count = 0
    """It is the target's position."""
    value: Count | None = None
    """It is the class's position, or None for unknown. A box gives it to a scan without one."""
    index: Count = 0
    edges: tuple[Count, Count, Count, Count] = (0, 0, 0, 0)

    def check(self, targets: tuple[Target, ...], shape: tuple[int, ...]) -> None:
        top, left, bottom, right = self.edges
        if self.target >= len(targets) or (self.value or 0) >= len(targets[self.target].classes):
            raise InputError("The run has no such target or class.")
        if self.index >= shape[0] or not (top <= bottom < shape[1] and left <= right < shape[2]):
            raise InputError("That slice or box does not lie within the scan.")
        # A table of boxes would take a box that ends within the first pixel for fractions.
        if self.kind == "draw" and max(self.edges) <= 1:
            raise InputError("That box is too small. Draw it around the lesion.")


def clear_class(target: Target) -> int | None:
    """Returns the class that means that there is no finding."""
    return 0 if len(target.classes) == 2 else words.background(target.classes)


@dataclass(frozen=True)
class Annotation:
    """These are the labels of one target in one scan. Its boxes are of the scan's own class."""

    label: int | None
    slices: Mapping[int, int]
    boxes: tuple[Box, ...]

    @classmethod
    def of(cls, given: Given) -> Annotation:
        return cls(given.label, given.slice_classes, given.boxes)

    def differences(self, other: Annotation) -> tuple[int, int, int]:
        """Counts the scan labels, slice labels and boxes that differ."""
        slices = {index for index, _ in self.slices.items() ^ other.slices.items()}
        return int(self.label != other.label), len(slices), len({*self.boxes} ^ {*other.boxes})

    def after(self, change: Change, clear: int | None, count: int) -> Annotation:
        """`clear` is the class without a finding, and `count` the number of the scan's slices."""
        box = (change.index, *change.edges)
        match change.kind:
            case "label":
                return self._relabelled(change.value, clear, count)
            case "slice":
                return self._marked(change.index, change.value, clear, count)
            case "draw":
                return self._boxed(box, change.value, clear)
            case "erase":
                return replace(self, boxes=tuple(one for one in self.boxes if one != box))

    def _relabelled(self, label: int | None, clear: int | None, count: int) -> Annotation:
        if label is None:
            return Annotation(None, {}, ())
        if label == clear:
            return Annotation(label, dict.fromkeys(self.slices, label), ())
        slices = {i: label if own == self.label != clear else own for i, own in self.slices.items()}
        if len(slices) == count and label not in slices.values():
            # The finding is on some slice, and nobody has said which.
            slices = {}
        return Annotation(label, slices, self.boxes)

    def _marked(self, index: int, value: int | None, clear: int | None, count: int) -> Annotation:
        slices = {at: own for at, own in self.slices.items() if at != index}
        if value is None:
            return replace(self, slices=slices)
        slices[index] = value
        label = value if value != clear and self.label in (None, clear) else self.label
        if len(slices) == count and label not in slices.values():
            shown = Counter(own for own in slices.values() if own != clear)
            label = shown.most_common(1)[0][0] if shown else clear
        boxes = tuple(box for box in self.boxes if slices.get(box[0], label) == label)
        return Annotation(label, slices, boxes)

    def _boxed(self, box: Box, value: int | None, clear: int | None) -> Annotation:
        label = value if self.label in (None, clear) else self.label
        if label is None or label == clear:
            raise InputError("Give the scan the class of its finding first, then draw the box.")
        slices = {**self.slices, box[0]: label} if self.slices else {}
        return Annotation(label, slices, tuple(sorted({*self.boxes, box})))
