"""How scans and label tables are to be read, and what a model predicts."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator

SliceNumbers = Literal["instance", "index", "file"]


class Section(BaseModel):
    """Immutable settings in which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )


class Reading(Section):
    """What the scan files cannot say for themselves."""

    series: str | None = None
    """The series to read, by description, number or UID, or by its folder's or file's name."""
    offset: float | None = None
    """Added to every scan's values to give Hounsfield units. 0 declares that they already are."""
    prewindowed: bool = False
    """Accept volumes that hold display values from 0 to 255."""


class Table(Section):
    """How to understand the labels table."""

    labels: tuple[str, ...] = ()
    scan_column: str | None = None
    slice_column: str | None = None
    patient_column: str | None = None
    fold_column: str | None = None
    slice_numbers: SliceNumbers | None = None
    """What the numbers in a slice column are. Without it, they must have only one meaning."""
    positive: str | tuple[str, ...] | None = None
    """The value that marks the finding, as a list of `COLUMN=VALUE`. One value that is not in a
    list applies to every column that holds it."""
    rename: tuple[str, ...] = ()
    """What the results call a column's target, as a list of `COLUMN=NAME`."""
    unknown: tuple[str, ...] = ()
    """The codes, such as 99, that stand for an unknown label."""
    blank: str | None = None
    """The value that an empty label cell stands for. Without it, a blank is unknown."""
    sheet: str | None = None
    encoding: str | None = None
    """The code page of a CSV file, such as cp1250, where it is guessed wrongly."""

    @field_validator("positive", "rename", "unknown", mode="before")
    @classmethod
    def _as_entries(cls, given: Any, about: ValidationInfo) -> Any:
        if given is None or (about.field_name == "positive" and isinstance(given, str | int)):
            return given
        return entries(given)


def entries(given: object) -> tuple[str, ...]:
    """Turns one value, a list or a dictionary into the texts that the command line would give."""
    if isinstance(given, Mapping):
        return tuple(f"{column}={value}" for column, value in given.items())
    return tuple(map(str, given)) if isinstance(given, list | tuple | set) else (str(given),)


class OutlineFiles(Section):
    """These masks and boxes shape the model. Those that only score its maps are not settings."""

    train_masks: str | None = None
    train_boxes: str | None = None
    within: str | None = None
    """This folder holds a mask of the organ for every scan."""


class Target(Section):
    """One label column. With two classes, they are (negative, positive)."""

    column: str
    """The column of the training table. Results show `name` instead."""
    classes: tuple[str, ...]
    name: str = ""
    """What the results call the target: the column, unless it was inverted or renamed."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_column(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "column" in fields and not fields.get("name"):
            return {**fields, "name": fields["column"]}
        return fields

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names in the `target` column of the results: one, or one per class."""
        if len(self.classes) == 2:
            return (self.name,)
        return tuple(f"{self.name}={value}" for value in self.classes)
