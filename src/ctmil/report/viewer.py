"""A case is described as the viewer takes it, both in the report and in `ctmil view`."""

import base64
import io
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ctmil.config.settings import Preprocessing
from ctmil.findings import Candidate, CellMap, find_candidates, measure
from ctmil.preprocessing.choice import choose_recipe
from ctmil.preprocessing.crop import Grid, Span
from ctmil.preprocessing.prepare import Recipe, apply_window
from ctmil.report.verdict import cut_off
from ctmil.scans import Scan, ScanSummary
from ctmil.scans.outline import ScanOutlines

if TYPE_CHECKING:
    from ctmil.model import Prediction

type Record = dict[str, Any]
"""It is JSON, which `viewer.js` reads."""

MOST_CASES = 16

_ALL_BYTES = 20_000_000
_ALL_SLICES = 1024
_MOST_SLICES = 128
_KEY_SLICES = 6
_SIDES_AND_QUALITIES = ((448, 85), (448, 70), (448, 50), (320, 50), (224, 50), (128, 50))
_MAP_LEVELS = 31
"""Interpolation hides these steps, and a map without finer noise compresses well."""


@dataclass(frozen=True)
class Layer:
    """A layer is what is known of one output. A scan that was not scored has only its labels."""

    target: str
    label: float = np.nan
    slice_labels: NDArray[np.floating] | None = None
    probability: float | None = None
    predicted: bool | None = None
    threshold: float | None = None
    slice_threshold: float | None = None
    scores: NDArray[np.floating] | None = None
    peaks: NDArray[np.intp] | None = None
    candidates: Sequence[Candidate] = ()
    maps: Mapping[str, CellMap] = field(default_factory=dict)
    """The keys are `evidence` and `attention`."""
    weights: NDArray[np.floating] | None = None


def predicted_layer(
    prediction: Prediction, target: str, candidates: Sequence[Candidate] | None = None
) -> Layer:
    """The layer has no labels yet. Its findings are worked out unless they are given."""
    finding, evidence = prediction.finding(target), CellMap.of_evidence(prediction, target)
    return Layer(
        target=target,
        probability=finding.probability,
        predicted=finding.predicted,
        threshold=finding.threshold,
        slice_threshold=finding.slice_threshold,
        scores=finding.slice_scores,
        peaks=prediction.peaks(target) if prediction.locates else None,
        candidates=find_candidates(evidence) if candidates is None else candidates,
        maps={"evidence": evidence},
    )


def shown_window(recipe: Recipe, summary: ScanSummary) -> tuple[float, float] | None:
    """Returns the model's first window, or the usual one if it has none. 8-bit images need none."""
    if not summary.hounsfield:
        return None
    windows = recipe.windows or choose_recipe(Preprocessing(), [summary]).windows
    return windows[0].for_scan(summary.header_window)


def palette(colours: str) -> list[list[int]]:
    from matplotlib import colormaps

    return list(colormaps[colours](np.linspace(0, 1, 256), bytes=True)[:, :3].tolist())


def describe_case(
    name: str,
    summary: ScanSummary,
    recipe: Recipe,
    layers: Sequence[Layer],
    outlines: ScanOutlines,
    warning: str,
    shown: Sequence[int] | None = None,
) -> Record:
    """Describes all but the pixels. Only the slices that are `shown` get maps and outlines."""
    count, rows, columns = summary.shape
    shown = range(count) if shown is None else shown
    from_zero = summary.slice_numbers == tuple(range(count)) and summary.placement is not None
    return {
        "name": name,
        "rows": rows,
        "columns": columns,
        "spacing": summary.pixel_spacing_mm or (1, 1),
        "sided": summary.placement is not None,
        "window": shown_window(recipe, summary),
        "header_window": summary.header_window,
        "numbers": summary.slice_numbers,
        "images": summary.instance_numbers or [n + from_zero for n in summary.slice_numbers],
        "shown": list(shown),
        "warning": warning,
        "layers": [_layer(layer, summary, shown) for layer in layers],
        "outlines": [
            {**vars(outline), "index": index, "bits": outline.bits and _packed(outline.bits)}
            for index in shown
            for outline in outlines.get(index, ())
        ],
    }


def choose_slices(
    layers: Sequence[Layer], outlines: ScanOutlines, count: int, cases: int
) -> list[int]:
    """`cases` share the page. A long scan keeps its key slices, and others evenly between."""
    first = layers[0]
    key = [layer.candidates[0].peak_index for layer in layers if layer.candidates]
    if first.scores is not None:
        key += [*np.argsort(-first.scores)[:_KEY_SLICES]]
    labels = np.zeros(0) if first.slice_labels is None else first.slice_labels
    positive = sorted({*np.flatnonzero(labels == 1), *outlines})
    key += positive[:: len(positive) // _KEY_SLICES + 1]
    key += [candidate.peak_index for candidate in first.candidates]
    # Every start of this order is spread evenly: halves, then quarters, then eighths.
    bits = count.bit_length()
    spread = (int(f"{step:0{bits}b}"[::-1], 2) * count >> bits for step in range(2**bits))
    most = min(_ALL_SLICES // cases, _MOST_SLICES)
    return sorted(list(dict.fromkeys([*map(int, key), *spread]))[:most])


def with_pictures(record: Record, scan: Scan, cases: int) -> Record:
    """Adds the slices as JPEG. No slice is dropped where room is short: the later targets give up
    their maps, and the pictures their quality."""
    room, layers = _ALL_BYTES // cases, record["layers"]
    for kind, layer in product(["attention", "evidence"], layers[:0:-1]):
        if len(str(layers)) > room // 2:
            del layer["maps"][kind]
    each = (room - len(str(record))) // len(record["shown"])
    extent = np.multiply(scan.pixels.shape[1:], record["spacing"])

    def picture(pixels: NDArray[Any]) -> str:
        window = record["window"]
        grey = Image.fromarray(pixels if window is None else apply_window(pixels, *window))
        for side, quality in _SIDES_AND_QUALITIES:
            if max(grey.size) > side:
                height, width = np.rint(extent * side / extent.max()).clip(1).astype(int).tolist()
                grey = grey.resize((width, height), Image.Resampling.BILINEAR)
            grey.save(buffer := io.BytesIO(), "jpeg", quality=quality, optimize=True)
            if len(text := base64.b64encode(buffer.getvalue()).decode()) <= each:
                break
        return text

    return {**record, "pictures": {index: picture(scan.pixels[index]) for index in record["shown"]}}


def _layer(layer: Layer, summary: ScanSummary, shown: Sequence[int]) -> Record:
    labels = layer.slice_labels
    return {
        "target": layer.target,
        "label": _known(layer.label),
        "labels": None if labels is None else [_known(label) for label in labels.tolist()],
        "probability": layer.probability,
        "predicted": layer.predicted,
        "threshold": None if layer.threshold is None else cut_off(layer.threshold),
        "slice_threshold": layer.slice_threshold and cut_off(layer.slice_threshold),
        "scores": _rounded(layer.scores),
        "weights": _rounded(layer.weights),
        "peaks": None if layer.peaks is None else layer.peaks.tolist(),
        "findings": [vars(one) | vars(measure(one, summary)) for one in layer.candidates],
        "maps": {kind: _map(cells, shown) for kind, cells in layer.maps.items()},
    }


def _map(cells: CellMap, shown: Sequence[int]) -> Record:
    """The levels count from the scan's own top, so that a cold scan keeps its detail."""
    values, transform = cells.within_scan, cells.transform
    top = max(float(values.max()), 1e-30)
    levels = np.zeros(values.shape, np.uint8)
    levels[shown] = np.rint(values[shown] / top * _MAP_LEVELS)
    return {
        "top": top,
        "steps": _MAP_LEVELS,
        "levels": _packed(levels.tobytes()),
        "rows": _axis(transform.rows, cells.grid, values.shape[1]),
        "columns": _axis(transform.columns, cells.grid, values.shape[2]),
    }


def _axis(span: Span, grid: Grid, cells: int) -> Record:
    """Places are in pixels from the image's edge. `first` is the centre of the first cell."""
    return {
        "cells": cells,
        "first": span.start + grid.first * span.length,
        "step": grid.step * span.length,
        "start": span.start,
        "stop": span.start + span.length,
    }


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def _rounded(values: NDArray[np.floating] | None) -> list[float] | None:
    return None if values is None else [float(f"{value:.4g}") for value in values.tolist()]


def _known(label: float) -> int | None:
    return None if np.isnan(label) else int(label)
