"""The options that several commands share. Each is a short way to give one setting."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from ctmil.cohort.table import TableLike
from ctmil.config.inputs import entries
from ctmil.config.loading import Changes, load_settings, parse_changes
from ctmil.config.settings import Settings
from ctmil.errors import InputError, nearest

PathLike = Path | str


class ScanOptions(TypedDict, total=False):
    set: Changes
    with_scans: PathLike | None
    window: str | Sequence[str] | None
    series: str | int | None
    offset: float | None
    prewindowed: bool


class LabelOptions(ScanOptions, total=False):
    label: str | Sequence[str] | None
    scan_column: str | None
    slice_column: str | None
    slice_numbers: str | None
    patient_column: str | None
    positive: str | int | Sequence[str] | Mapping[str, str | int] | None
    rename: str | Sequence[str] | Mapping[str, str] | None
    unknown: str | int | Sequence[str | int] | None
    encoding: str | None
    blank: str | int | None
    sheet: str | None
    skip_unreadable: bool


class Options(LabelOptions, total=False):
    preset: str | None
    config: PathLike | None
    seed: int | None
    fold_column: str | None


class WithinOptions(TypedDict, total=False):
    within: PathLike | None


class TableOptions(TypedDict, total=False):
    table: TableLike | Sequence[TableLike] | None


class ThresholdOptions(TypedDict, total=False):
    threshold: str | float | None


class TrainingOptions(Options, WithinOptions, TableOptions, ThresholdOptions, total=False):
    train_masks: PathLike | None
    train_boxes: PathLike | None


_LISTS = ("positive", "rename", "unknown")
_OUTLINES = ("train_masks", "train_boxes", "within")
_KEYS = {
    **{name: f"outlines.{name}" for name in _OUTLINES},
    "window": "preprocessing.windows",
    "label": "table.labels",
    **{name: name for name in ("seed", "skip_unreadable", "threshold")},
    **{name: f"reading.{name}" for name in ("series", "offset", "prewindowed")},
    **{name: f"table.{name}" for name in ("blank", "sheet", "encoding", "slice_numbers")},
    **{name: f"table.{name}" for name in _LISTS},
    **{f"{role}_column": f"table.{role}_column" for role in ("scan", "slice", "patient", "fold")},
}


def changes_from(options: Mapping[str, Any]) -> dict[str, Any]:
    changes = parse_changes(options.get("set") or ())
    for name, value in options.items():
        if name in ("set", "preset", "config", "with_scans", "table") or value is None:
            continue
        if name in _LISTS:
            value = entries(value)
        elif name in _OUTLINES:
            value = str(Path(value).absolute())
        elif name in ("blank", "threshold"):
            value = str(value)
        elif value is False:
            continue
        if name not in _KEYS:
            raise InputError(f"There is no option {name!r}. {nearest(name, _KEYS)}")
        if name == "label" and isinstance(value, str):
            value = [value]
        if name == "window" and len(value) == 1:
            value = value[0]
        if value not in ([], ()):
            changes[_KEYS[name]] = value
    return changes


def further_tables(options: Mapping[str, Any]) -> list[TableLike]:
    given = options.get("table")
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def settings_from(options: Mapping[str, Any]) -> Settings:
    return load_settings(options.get("preset"), options.get("config"), changes_from(options))
