"""These functions save each scan's maps on its own grid."""

import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path

from ctmil.cohort import Case
from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.findings import CellMap, find_candidates, label_volume
from ctmil.model import Prediction
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.viewer import shown_window
from ctmil.runtime.files import fingerprint, staged
from ctmil.runtime.prefetch import prefetch
from ctmil.runtime.progress import track
from ctmil.scans import Scan
from ctmil.scans.maps import (
    write_dicom_findings,
    write_dicom_map,
    write_nifti_map,
    write_png_overlays,
)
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
            window = shown_window(recipe, case.summary)
            return _write_scan(folder, scan, predictions[case], window, extras)
        except InputError as error:
            return [str(error)]

    if not extras.maps or not predictions:
        return []
    written = track(prefetch(write, predictions, ahead=1), "Saving maps", len(predictions))
    return list(dict.fromkeys(f"No map: {reason}" for reasons in written for reason in reasons))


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
    kinds = {"evidence": CellMap.of_evidence}
    if extras.attention:
        kinds["raw-attention"] = CellMap.of_attention
    failures = []
    for target, (kind, map_of) in product(prediction.findings, kinds.items()):
        cells = map_of(prediction, target)
        with staged(folder / file_name(scan.name) / file_name(target) / kind) as place:
            if "png" in extras.maps:
                write_png_overlays(scan, cells.draw, place, window=window, colours=extras.colours)
            if "nifti" in extras.maps:
                write_nifti_map(scan, cells.draw, place / "map.nii.gz")
            if "dicom" in extras.maps:
                try:
                    write_dicom_map(scan, cells.draw, place, label=f"{kind}: {target}")
                    if kind == "evidence":
                        _write_findings(scan, cells, place, target)
                except InputError as error:
                    failures.append(str(error))
    return failures


def _write_findings(scan: Scan, evidence: CellMap, folder: Path, target: str) -> None:
    found = enumerate(find_candidates(evidence), 1)
    names = [f"{number}: score {one.score:.2f}, {target}" for number, one in found]
    write_dicom_findings(scan, label_volume(evidence), names, folder, label=target)
