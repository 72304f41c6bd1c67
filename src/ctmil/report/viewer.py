"""A case is embedded as the page's viewer needs it, within a fixed number of bytes."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from ctmil.preprocessing.prepare import apply_window
from ctmil.report.verdict import cut_off
from ctmil.scans import Scan
from ctmil.scans.maps.checking import Draw

MOST_CASES = 16

_ALL_BYTES = 20_000_000
_ALL_SLICES = 1024
_MOST_SLICES = 128
_KEY_SLICES = 6
_IMAGE_SIDE = 448
_MAP_SIDE = 112


@dataclass(frozen=True)
class Layer:
    """A layer is what the model says of one target. Only the slices shown get their maps drawn."""

    target: str
    probability: float
    predicted: bool
    label: float
    scores: NDArray[np.floating]
    weights: NDArray[np.floating]
    slice_labels: NDArray[np.floating] | None
    evidence: Draw
    attention: Draw
    threshold: float | None = None
    slice_threshold: float | None = None


def embed_case(
    scan: Scan,
    window: tuple[float, float] | None,
    layers: Sequence[Layer],
    outlines: Mapping[int, Callable[[], NDArray[np.bool_]]],
    warning: str,
    cases: int = MOST_CASES,
) -> dict[str, Any]:
    """`cases` share the page. A long scan keeps its key slices, and others evenly between."""
    extent = np.multiply(scan.pixels.shape[1:], scan.pixel_spacing_mm or 1)
    height, width = np.maximum(np.rint(extent * _IMAGE_SIDE / extent.max()), 1).astype(int).tolist()
    slices, room, most = {}, _ALL_BYTES // cases, min(_ALL_SLICES // cases, _MOST_SLICES)
    for index in _by_priority(layers, len(scan.pixels))[:most]:
        pixels = scan.pixels[index]
        grey = Image.fromarray(pixels if window is None else apply_window(pixels, *window))
        if max(grey.size) > _IMAGE_SIDE:
            grey = grey.resize((width, height), Image.Resampling.BILINEAR)
        shown = {
            "number": scan.slice_numbers[index],
            "image": _address(grey, "jpeg", quality=85),
            "outline": _outline(outlines[index](), (width, height)) if index in outlines else None,
            "layers": [_of_slice(layer, index) for layer in layers],
        }
        if (room := room - len(str(shown))) < 0:
            break
        slices[index] = shown
    return {
        "name": scan.name,
        "width": width,
        "height": height,
        "sided": scan.geometry is not None,
        "window": window,
        "count": len(scan.pixels),
        "warning": warning,
        "layers": [
            {
                "target": layer.target,
                "probability": layer.probability,
                "predicted": layer.predicted,
                "threshold": cut_off(layer.threshold),
                "slice_threshold": layer.slice_threshold and cut_off(layer.slice_threshold),
                "label": _known(layer.label),
            }
            for layer in layers
        ],
        "slices": [slices[index] for index in sorted(slices)],
    }


def _by_priority(layers: Sequence[Layer], count: int) -> list[int]:
    first = layers[0]
    key = [*np.argsort(-first.scores)[:_KEY_SLICES], *(layer.scores.argmax() for layer in layers)]
    if first.slice_labels is not None:
        positive = np.flatnonzero(first.slice_labels == 1)
        key += [*positive[:: len(positive) // _KEY_SLICES + 1]]
    # Every start of this order is spread evenly: halves, then quarters, then eighths.
    bits = count.bit_length()
    spread = (int(f"{step:0{bits}b}"[::-1], 2) * count >> bits for step in range(2**bits))
    return list(dict.fromkeys([*map(int, key), *spread]))


def _of_slice(layer: Layer, index: int) -> dict[str, Any]:
    one = slice(index, index + 1)
    return {
        "score": round(float(layer.scores[index]), 4),
        "weight": round(float(layer.weights[index]), 5),
        "label": None if layer.slice_labels is None else _known(layer.slice_labels[index]),
        "evidence": _map(layer.evidence(one)[0]),
        "attention": _map(layer.attention(one)[0]),
    }


def _map(values: NDArray[np.float32]) -> str:
    """The map is grey, and the page colours it. Maps are smooth, so a sample of pixels will do."""
    centres = (np.arange(_MAP_SIDE) + 0.5) / _MAP_SIDE
    rows, columns = ((centres * side).astype(int) for side in values.shape)
    grey = np.rint(255 * values[rows][:, columns].clip(0, 1)).astype(np.uint8)
    return _address(Image.fromarray(grey), "jpeg", quality=90)


def _outline(mask: NDArray[np.bool_], size: tuple[int, int]) -> str:
    """Draws the pixels just outside the lesion, so that none of it is hidden."""
    filled = Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.BOX)
    around = np.asarray(filled.filter(ImageFilter.BoxBlur(1))) > 0
    edge = Image.fromarray((around & (np.asarray(filled) == 0)).astype(np.uint8))
    edge.putpalette([0, 0, 0, 64, 224, 160])
    return _address(edge, "png", transparency=0)


def _address(image: Image.Image, kind: str, **options: int) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _known(label: float) -> int | None:
    return None if np.isnan(label) else int(label)
