"""These functions save each scan's maps on its own grid."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ctmil.cohort import Case
from ctmil.config.inputs import Reading
from ctmil.config.settings import Preprocessing
from ctmil.errors import InputError
from ctmil.model import Prediction
from ctmil.preprocessing.choice import choose_recipe
from ctmil.preprocessing.crop import Floats
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.files import fingerprint, staged
from ctmil.runtime.prefetch import prefetch
from ctmil.runtime.progress import track
from ctmil.scans import Scan, summarise
from ctmil.scans.maps import write_dicom_map, write_nifti_map, write_png_overlays
from ctmil.workflows.extras import Extras

_NAME_BYTES = 120


def write_maps(
    folder: Path,
    predictions: Mapping[Case, Prediction],
    recipe: Recipe,
    reading: Reading,
    extras: Extras,
) -> list[str]:
    """Goes on past a map that cannot be written, and returns the reasons."""

    def write(case: Case) -> list[str]:
        try:
            scan = case.read(reading)
            return _write_scan(folder, scan, predictions[case], shown_window(recipe, scan), extras)
        except InputError as error:
            return [str(error)]

    if not extras.maps or not predictions:
        return []
    written = track(prefetch(write, predictions, ahead=1), "Saving maps", len(predictions))
    return list(dict.fromkeys(f"No map: {reason}" for reasons in written for reason in reasons))


def shown_window(recipe: Recipe, scan: Scan) -> tuple[float, float] | None:
    """Returns the model's first window, or the usual one if it has none. 8-bit images need none."""
    if not scan.hounsfield:
        return None
    windows = recipe.windows or choose_recipe(Preprocessing(), [summarise(scan)]).windows
    return windows[0].for_scan(scan.header_window)


def attention_maps(prediction: Prediction, target: str, slices: slice = slice(None)) -> Floats:
    """Divides the raw weights by the largest in their bag, in the shape of `Scan.pixels`.

    The bag is the slice where slices were labelled. Pooling over whole slices gives flat maps.
    """
    finding = prediction.finding(target)
    shape = finding.heat.shape
    if finding.weights.shape[1] == 1:
        weights, bag = np.broadcast_to(finding.slice_weights[:, None, None], shape), None
    else:
        weights = finding.weights.reshape(shape)
        bag = None if finding.slices_predicted is None else (1, 2)
    largest = np.maximum(weights.max(axis=bag, keepdims=True), np.finfo(np.float32).tiny)
    return prediction.transform.to_scan((weights / largest)[slices], prediction.grid)


def file_name(name: str) -> str:
    """Returns one path component that any system accepts, and that no other name gets."""
    unsafe = r"[^\w .=+,()@-]|^[ .]|[ .]$"
    safe = re.sub(
        unsafe,
        lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass")),
        name,
    )
    if len(safe.encode()) <= _NAME_BYTES:
        return safe
    return f"{safe.encode()[:_NAME_BYTES].decode(errors='ignore')}~{fingerprint(safe)[:12]}"


def _write_scan(
    folder: Path,
    scan: Scan,
    prediction: Prediction,
    window: tuple[float, float] | None,
    extras: Extras,
) -> list[str]:
    kinds: dict[str, Callable[[Prediction, str, slice], Floats]] = {"evidence": Prediction.maps}
    if extras.attention:
        kinds["raw-attention"] = attention_maps
    failures = []
    for target in prediction.findings:
        for kind, draw in kinds.items():
            maps = partial(draw, prediction, target)
            with staged(folder / file_name(scan.name) / file_name(target) / kind) as place:
                if "png" in extras.maps:
                    write_png_overlays(scan, maps, place, window=window, colours=extras.colours)
                if "nifti" in extras.maps:
                    write_nifti_map(scan, maps, place / "map.nii.gz")
                if "dicom" in extras.maps:
                    try:
                        write_dicom_map(scan, maps, place, label=f"{kind}: {target}")
                    except InputError as error:
                        failures.append(str(error))
    return failures
