"""Whether a scan is like those that a model was trained on."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ctmil.config.windows import Window
from ctmil.scans import ScanSummary

type Ranges = Mapping[str, tuple[float, float]]

_TRIMMED = 0.02
_BLACK, _WHITE = 0.04, 0.96


@dataclass(frozen=True)
class _Measure:
    words: str
    form: str
    slack: float
    """How far beyond the training range a scan may lie: a factor, or else a difference."""
    relative: bool = False


_MEASURES = {
    "pixel_spacing": _Measure("pixel spacing", "{:.2f} mm", 1.5, relative=True),
    "slice_gap": _Measure("slice spacing", "{:.3g} mm", 1.9, relative=True),
    "slices": _Measure("slice count", "{:.0f}", 3, relative=True),
    "body_width": _Measure("body width", "{:.0f} mm", 1.4, relative=True),
    "body_aspect": _Measure("body width over depth", "{:.2f}", 1.25, relative=True),
    "black": _Measure("black share of the body", "{:.0%}", 0.2),
    "white": _Measure("white share of the body", "{:.0%}", 0.2),
    "grey": _Measure("median brightness of the body", "{:.0%}", 0.2),
}


def usual_ranges(scans: Sequence[ScanSummary], windows: Sequence[Window]) -> Ranges:
    """Trimmed, so that a stray scan in a large cohort does not vouch for its whole kind."""
    values = defaultdict(list)
    for scan in scans:
        for name, value in _measure(scan, windows).items():
            values[name].append(value)
    return {
        name: (
            float(np.quantile(found, _TRIMMED, method="lower")),
            float(np.quantile(found, 1 - _TRIMMED, method="higher")),
        )
        for name, found in values.items()
    }


def differences(
    scan: ScanSummary, windows: Sequence[Window], ranges: Ranges, anatomies: Collection[str]
) -> list[str]:
    """Each way in which the scan is far from the training scans, in words."""
    found = []
    if scan.anatomy not in {"unknown", *anatomies} and anatomies and "unknown" not in anatomies:
        found.append(f"anatomy: {scan.anatomy} (training: {', '.join(anatomies)})")
    told = set()
    for name, value in _measure(scan, windows).items():
        measure = _MEASURES[name.partition(" ")[0]]
        if name not in ranges or measure in told:
            continue
        (low, high), slack, form = ranges[name], measure.slack, measure.form.format
        least, most = (
            (low / slack, high * slack) if measure.relative else (low - slack, high + slack)
        )
        if not least <= value <= most:
            told.add(measure)
            usual = " to ".join(dict.fromkeys([form(low), form(high)]))
            found.append(f"{measure.words}: {form(value)} (training: {usual})")
    return found


def _measure(scan: ScanSummary, windows: Sequence[Window]) -> dict[str, float]:
    """Brightness is as the network sees it, which makes 8-bit and Hounsfield scans comparable."""
    if scan.tissue is None:
        return {"slices": scan.shape[0]}
    values = {
        "pixel_spacing": max(scan.pixel_spacing_mm) if scan.pixel_spacing_mm else None,
        "slice_gap": scan.slice_gap_mm,
        "slices": scan.shape[0],
        "body_width": scan.tissue.body_width_mm,
        "body_aspect": scan.tissue.body_aspect,
    }
    shown = [window.for_scan(scan.header_window) for window in windows]
    for channel, (level, width) in enumerate(shown if scan.hounsfield else [(127.5, 255)]):
        greys = ((np.array(scan.tissue.quantiles) - level) / width + 0.5).clip(0, 1)
        values[f"black {channel}"] = float(np.mean(greys < _BLACK))
        values[f"white {channel}"] = float(np.mean(greys > _WHITE))
        values[f"grey {channel}"] = float(np.median(greys))
    return {name: value for name, value in values.items() if value is not None}
