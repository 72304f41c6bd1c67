"""How scans and label tables are to be read, and what a model predicts."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Immutable settings in which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )


class Reading(Section):
    """What the scan files cannot say for themselves."""

    series: str | None = None
    """The DICOM series to read, by description, number or UID."""
    offset: float | None = None
    """Added to the values of 16-bit images to give Hounsfield units."""
    prewindowed: bool = False
    """Accept NIfTI volumes that hold display values from 0 to 255."""


class Table(Section):
    """How to understand the labels table."""

    labels: tuple[str, ...] = ()
    scan_column: str | None = None
    slice_column: str | None = None
    patient_column: str | None = None
    fold_column: str | None = None
    positive: str | None = None
    """The value that marks the finding."""
    blank: str | None = None
    """The value that an empty label cell stands for. Without it, a blank is unknown."""
    sheet: str | None = None


class Target(Section):
    """One label column. With two classes, they are (negative, positive)."""

    column: str
    classes: tuple[str, ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names in the `target` column of the results: one, or one per class."""
        if len(self.classes) == 2:
            return (self.column,)
        return tuple(f"{self.column}={name}" for name in self.classes)
