"""Groups slices into volumes and chooses one. Two volumes are never merged."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ctmil.errors import InputError
from ctmil.scans.dicom.details import has_contrast
from ctmil.scans.dicom.header import Frame
from ctmil.scans.geometry import Floats
from ctmil.scans.privacy import is_technical
from ctmil.wording import listing

SAME_POSITION_MM = 0.01

_LONG_ENOUGH = 0.8
_TIME_POINTS = 3
_SHARP = re.compile(
    r"BONE|LUNG|SHARP|EDGE"
    r"|\bY[A-F]\b"  # Philips
    r"|\b(?!FC|CT)[A-Z]{1,2}[6-9][0-9][A-Z]?\b|\bB[LR]?5[0-9][A-Z]?\b"  # Siemens
    r"|\bFC[358][0-9]\b"  # Canon, whose FC2x, FC4x and FC6x are for the brain
)
_PLAIN = re.compile(r"\b(NON|NO|PRE|WITHOUT|W/?O|UN)[- ]?(IV )?(CON|ENHANCED|CE\b)|PLAIN|NATIV")
_ENHANCED = re.compile(
    r"CONTRAST|ENHANCED|ARTERIAL|VENOUS|PORTAL|ANGIO|\b(CTA|CE|CECT)\b|\bC\+|\+C\b"
)


@dataclass(frozen=True, eq=False)
class Volume:
    """The slices of one pass over the patient."""

    frames: Sequence[Frame]
    part: int | None = None
    """Counts from 1 where a series holds several passes."""

    @cached_property
    def positions_mm(self) -> Floats:
        return np.unique(np.round([frame.position_mm for frame in self.frames], 2))

    @property
    def gap_mm(self) -> float:
        gaps = np.diff(self.positions_mm)
        return float(np.median(gaps)) if gaps.size else 0.0

    @property
    def length_mm(self) -> float:
        return float(np.ptp(self.positions_mm)) + self.gap_mm

    @property
    def description(self) -> str:
        return self.frames[0].elements.text("SeriesDescription")[:64]

    @property
    def kernel(self) -> str:
        return self.frames[0].elements.text("ConvolutionKernel")

    @property
    def number(self) -> str:
        number = self.frames[0].header.series_number
        return ("" if number is None else str(number)) + (f":{self.part}" if self.part else "")

    @property
    def enhanced(self) -> bool:
        """The description goes first, since a study's plain series may record the agent too."""
        words = self.description.upper().replace("_", " ")
        if _PLAIN.search(words):
            return False
        return bool(_ENHANCED.search(words)) or has_contrast(self.frames[0])

    def described(self, description: str) -> str:
        quoted = f'"{description}"' if description else ""
        name = f"{self.number} {quoted}".strip() or "without a number"
        plane = self.frames[0].plane
        return f"series {name} ({len(self.frames)} {plane} slices from {self.frames[0].path.name})"

    def __str__(self) -> str:
        """Notes reach the report, and a description is free text that may name someone."""
        return self.described(self.description if is_technical(self.description) else "")


def volumes_in(frames: Sequence[Frame]) -> list[Volume]:
    by_series: dict[tuple[object, ...], list[Frame]] = defaultdict(list)
    for frame in frames:
        header = frame.header
        series = header.series or (header.path.parent, header.series_number)
        by_series[header.study, series, frame.plane].append(frame)
    volumes = []
    for members in by_series.values():
        passes = _passes(members)
        volumes += [Volume(p, i if len(passes) > 1 else None) for i, p in enumerate(passes, 1)]
    return volumes


def _passes(frames: list[Frame]) -> list[list[Frame]]:
    """Blocks that follow one another are one pass; a block that covers another starts a new one."""
    blocks: dict[tuple[object, ...], list[Frame]] = defaultdict(list)
    for frame in frames:
        elements = frame.elements
        blocks[
            elements.hint("AcquisitionNumber") or elements.unsigned("FrameAcquisitionNumber") or 0,
            elements.hint("TemporalPositionIdentifier")
            or elements.unsigned("TemporalPositionIndex")
            or 0,
            elements.raw("StackID"),
            elements.raw("ConvolutionKernel"),
            elements.hint("SliceThickness") or 0,
            frame.image_type,
        ].append(frame)
    passes: list[list[Frame]] = []
    spans: list[list[tuple[float, float]]] = []
    for key in sorted(blocks):
        positions = [frame.position_mm for frame in blocks[key]]
        span = min(positions), max(positions)
        for members, taken in zip(passes, spans, strict=True):
            if not any(_covers(span, other) for other in taken if other[1] + 1 > span[0]):
                members += blocks[key]
                taken.append(span)
                break
        else:
            passes.append(blocks[key])
            spans.append([span])
    return passes


def _covers(a: tuple[float, float], b: tuple[float, float]) -> bool:
    shorter = min(a[1] - a[0], b[1] - b[0])
    if shorter < SAME_POSITION_MM:
        return max(abs(a[0] - b[0]), abs(a[1] - b[1])) < SAME_POSITION_MM
    return min(a[1], b[1]) - max(a[0], b[0]) >= shorter / 2


def choose(path: Path, volumes: list[Volume], wanted: str | None) -> Volume:
    """The volume that the user named, or the one that the documented rule prefers."""
    options = volumes if wanted is None else _named(path, volumes, wanted)
    studies = Counter(volume.frames[0].header.study for volume in options)
    if len(studies) > 1:
        raise InputError(
            f"{path}: holds {len(studies)} studies, going by their UIDs "
            f"({listing(map(str, options), 4)}). Give each "
            "study its own folder, or choose a series with --series."
        )
    axial = [volume for volume in options if volume.frames[0].plane == "axial"]
    # A stray axial reference image does not stand for a coronal series.
    if axial and not (_most_frames(axial) == 1 and _most_frames(options) > 2):
        longest_mm = max(volume.length_mm for volume in axial)
        chosen = min(axial, key=lambda volume: _rank(volume, longest_mm))
    else:
        chosen = max(options, key=lambda volume: len(volume.frames))
    twins = [volume for volume in options if _are_twins(volume, chosen)]
    if len(twins) >= (_TIME_POINTS if len(chosen.positions_mm) > 1 else 2):
        raise InputError(
            f"{path}: {len(twins)} volumes or images lie at the same positions: a time series, "
            "not one volume. Export one time point, or choose it with --series "
            f"({listing(map(str, twins), 2)})."
        )
    return chosen


def _most_frames(volumes: list[Volume]) -> int:
    return max(len(volume.frames) for volume in volumes)


def _rank(volume: Volume, longest_mm: float) -> tuple[float, ...]:
    first = volume.frames[0]
    return (
        volume.length_mm < _LONG_ENOUGH * longest_mm,
        first.image_type[0] == "DERIVED",
        bool(_SHARP.search(f"{volume.kernel} {volume.description}".upper())),
        volume.enhanced,
        -round(volume.gap_mm, 1),
        -round(volume.length_mm),
        first.header.series_number or 0,
        volume.part or 0,
    )


def _are_twins(a: Volume, b: Volume) -> bool:
    return (
        (a.description, a.kernel) == (b.description, b.kernel)
        and a.frames[0].plane == b.frames[0].plane
        and a.positions_mm.shape == b.positions_mm.shape
        and bool(np.allclose(a.positions_mm, b.positions_mm, rtol=0, atol=0.1))
    )


def _named(path: Path, volumes: list[Volume], wanted: str) -> list[Volume]:
    text = wanted.strip().casefold()
    tests: list[Callable[[Volume], bool]] = [
        lambda volume: text == volume.frames[0].header.series.casefold(),
        lambda volume: text in (volume.number, volume.number.partition(":")[0]),
        lambda volume: text == volume.description.casefold(),
        lambda volume: not text.isdigit() and text in volume.description.casefold(),
    ]
    for test in tests:
        if matches := [volume for volume in volumes if test(volume)]:
            return matches
    raise InputError(
        f"{path}: no series matches the one asked for. Give --series the description, number or "
        f"UID of one of: {listing((v.described(v.description) for v in volumes), 12)}."
    )
