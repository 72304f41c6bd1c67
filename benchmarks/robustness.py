"""How a CT-ICH run's probabilities move when a scan is sliced or shown otherwise.

python -m benchmarks.robustness RUN. Each scan is scored by the fold that never saw it.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import ctmil
from benchmarks.common import HEAD_SCANS

_GREY_PER_HU = 255 / 120
"""The window of CT-ICH is taken to be 120 HU wide."""


def shifted(pixels: np.ndarray, hounsfield: float) -> np.ndarray:
    """Black and white stay, since how far they lie beyond the window is not known."""
    grey = (pixels > 8) & (pixels < 247)
    return (pixels + grey * hounsfield * _GREY_PER_HU).clip(0, 255).astype(np.uint8)


def thinner(pixels: np.ndarray) -> np.ndarray:
    heights = np.linspace(0, len(pixels) - 1, 4 * len(pixels))
    below, share = heights.astype(int), (heights % 1).astype(np.float32)[:, None, None]
    above = np.minimum(below + 1, len(pixels) - 1)
    return ((1 - share) * pixels[below] + share * pixels[above]).round().astype(np.uint8)


CHANGES = {
    "four times the slices": thinner,
    "ten empty slices more": lambda pixels: np.pad(pixels, [(0, 10), (0, 0), (0, 0)]),
    "10 HU brighter": lambda pixels: shifted(pixels, 10),
    "10 HU darker": lambda pixels: shifted(pixels, -10),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every nth scan")
    options = parser.parse_args()
    model, rows = ctmil.load(options.run), []
    scans = pd.read_csv(options.run / "scans.csv", dtype={"scan": str})
    for scan in scans[:: options.every].itertuples():
        pixels, part = ctmil.read_scan(HEAD_SCANS / scan.scan).pixels, model.of_fold(scan.fold)
        for name, change in CHANGES.items():
            finding = part.predict(ctmil.Scan(change(pixels), hounsfield=False)).finding()
            before, after = (
                np.nan if scan.label else 1 - x for x in (scan.predicted, finding.predicted)
            )
            rows.append((name, abs(finding.probability - scan.probability), before, after))
    table = pd.DataFrame(rows, columns=["change", "mean move", "specificity before", "after"])
    print(table.groupby("change", sort=False).mean().to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
