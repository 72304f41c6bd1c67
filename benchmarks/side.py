"""A label that depends on the side, on phantoms: python -m benchmarks.side

Every head has one lesion, and is positive if the lesion lies in the image's right half.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ctmil
from ctmil.scans.phantoms import make_phantom, plant_lesion, write_dicom_series

_SCANS, _SIZE = 48, 128


def main(folder: Path) -> None:
    rows, seed = [], 0
    while len(rows) < _SCANS:
        seed += 1
        clean = make_phantom("head", slices=6, size=_SIZE, seed=seed)
        phantom = plant_lesion(clean, [2, 3], dense=True, seed=seed)
        offset = np.nonzero(phantom.lesion)[2].mean() / _SIZE - 0.5
        if abs(offset) > 0.08:
            write_dicom_series(phantom.scan, folder / "scans" / str(seed))
            rows.append((seed, int(offset > 0)))
    pd.DataFrame(rows, columns=["scan", "left"]).to_csv(folder / "labels.csv", index=False)
    for mirror in (True, False):
        changes = {"preprocessing.size": _SIZE, "training.mirror": mirror}
        out = folder / f"run-{mirror}"
        run = ctmil.train(folder / "scans", folder / "labels.csv", out=out, set=changes)
        auroc = run.metrics["targets"]["left"]["scan"]["pooled"]["auroc"]["value"]
        print(f"AUROC {auroc:.3f} with training.mirror={mirror}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
