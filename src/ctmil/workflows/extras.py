"""The options that add to a command's results, and change no prediction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from ctmil.cohort.table import TableLike
from ctmil.errors import InputError, nearest
from ctmil.workflows.options import (
    LabelOptions,
    PathLike,
    ScanOptions,
    TableOptions,
    ThresholdOptions,
    TrainingOptions,
    WithinOptions,
)

MAP_FORMATS = ("png", "nifti", "dicom")


class MapOptions(TypedDict, total=False):
    maps: str | Sequence[str] | None
    colours: str | None
    attention: bool


class ContrastOptions(TypedDict, total=False):
    covariate: str | Sequence[str] | None
    against: PathLike | Sequence[PathLike] | None


class ReportOptions(MapOptions, ContrastOptions, total=False):
    slice_labels: TableLike | None
    masks: PathLike | None
    boxes: PathLike | None
    group: str | Sequence[str] | None
    probe: str | Sequence[str] | None
    describe: str | Sequence[str] | None


class TrainOptions(TrainingOptions, ReportOptions): ...


class CompareOptions(TrainingOptions, ContrastOptions): ...


class EvaluateOptions(
    LabelOptions, WithinOptions, TableOptions, ThresholdOptions, ReportOptions
): ...


class PredictOptions(ScanOptions, WithinOptions, TableOptions, ThresholdOptions, MapOptions): ...


@dataclass(frozen=True)
class Extras:
    maps: tuple[str, ...] = ()
    colours: str = "inferno"
    attention: bool = False
    """Save the raw attention beside the evidence."""
    slice_labels: TableLike | None = None
    masks: Path | None = None
    boxes: Path | None = None
    groups: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    against: tuple[str, ...] = ()
    describe: tuple[str, ...] = ()


def split_extras(options: Mapping[str, Any], offered: type) -> tuple[Extras, dict[str, Any]]:
    """The extras among the `offered` options, checked, and the options that remain."""
    names = offered.__annotations__
    given = {name: value for name, value in options.items() if name in names}
    # A DataFrame is neither true nor false.
    own = {name: v for name, v in given.items() if isinstance(v, pd.DataFrame) or v}
    formats = (word for text in _several(own.get("maps")) for word in text.split(","))
    masks, boxes = (Path(own[name]) if name in own else None for name in ("masks", "boxes"))
    extras = Extras(
        maps=_several([word.strip().casefold() for word in formats]),
        colours=own.get("colours", Extras.colours),
        attention="attention" in own,
        slice_labels=own.get("slice_labels"),
        masks=masks,
        boxes=boxes,
        groups=_several(own.get("group")),
        probes=_several(own.get("probe")),
        covariates=_several(own.get("covariate")),
        against=_several(own.get("against")),
        describe=_several(own.get("describe")),
    )
    _check(extras)
    return extras, {name: value for name, value in options.items() if name not in names}


def _several(value: PathLike | Iterable[PathLike] | None) -> tuple[str, ...]:
    values = [value] if isinstance(value, str | Path) else value or ()
    return tuple(dict.fromkeys(map(str, values)))


def _check(extras: Extras) -> None:
    for name in extras.maps:
        if name not in MAP_FORMATS:
            raise InputError(f"--maps: there is no format {name!r}. {nearest(name, MAP_FORMATS)}")
    if "dicom" in extras.maps and not find_spec("highdicom"):
        raise InputError("--maps dicom needs highdicom: pip install highdicom")
    if extras.attention and not extras.maps:
        raise InputError("--attention adds to the saved maps. Name their format with --maps.")
    if extras.colours == Extras.colours:
        return
    from matplotlib import colormaps

    if extras.colours not in colormaps:
        raise InputError(
            f"--colours: there is no colour map {extras.colours!r}. "
            + nearest(extras.colours, colormaps)
        )
