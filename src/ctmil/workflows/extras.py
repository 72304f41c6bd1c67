"""The options that add to a command's results, and change no prediction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypedDict

from ctmil.errors import InputError, nearest
from ctmil.workflows.options import (
    LabelOptions,
    PathLike,
    ScanOptions,
    TableOptions,
    TrainingOptions,
    WithinOptions,
)

MAP_FORMATS = ("png", "nifti", "dicom")


class MapOptions(TypedDict, total=False):
    maps: str | Sequence[str] | None
    colours: str | None
    attention: bool


class ReportOptions(MapOptions, total=False):
    slice_labels: PathLike | None
    masks: PathLike | None
    boxes: PathLike | None
    group: str | Sequence[str] | None
    probe: str | Sequence[str] | None


class TrainOptions(TrainingOptions, ReportOptions): ...


class EvaluateOptions(LabelOptions, WithinOptions, TableOptions, ReportOptions): ...


class PredictOptions(ScanOptions, WithinOptions, TableOptions, MapOptions): ...


@dataclass(frozen=True)
class Extras:
    maps: tuple[str, ...] = ()
    colours: str = "inferno"
    attention: bool = False
    """Save the raw attention beside the evidence."""
    slice_labels: Path | None = None
    masks: Path | None = None
    boxes: Path | None = None
    groups: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()


def split_extras(options: Mapping[str, Any], offered: type) -> tuple[Extras, dict[str, Any]]:
    """The extras among the `offered` options, checked, and the options that remain."""
    names = offered.__annotations__
    own = {name: value for name, value in options.items() if name in names and value}
    formats = (word for text in _several(own.get("maps")) for word in text.split(","))
    slice_labels, masks, boxes = (
        Path(own[name]) if name in own else None for name in ("slice_labels", "masks", "boxes")
    )
    extras = Extras(
        maps=_several([word.strip().casefold() for word in formats]),
        colours=own.get("colours", Extras.colours),
        attention="attention" in own,
        slice_labels=slice_labels,
        masks=masks,
        boxes=boxes,
        groups=_several(own.get("group")),
        probes=_several(own.get("probe")),
    )
    _check(extras)
    return extras, {name: value for name, value in options.items() if name not in names}


def _several(value: str | Iterable[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value or ()))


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
