"""Phantoms that only slice order tells apart: python -m benchmarks.slice_order

Each patient has two scans of the same slices. The three that show a lesion are adjacent in one,
and scattered in the other.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import ctmil
from ctmil.scans.phantoms import make_phantom, plant_lesion, write_dicom_series

PATIENTS, SLICES = 40, 12
SETTINGS = {"trunk.name": "resnet18", "trunk.frozen": True, "preprocessing.size": 128}
SETTINGS |= {"network.width": 128, "training.epochs": 15, "validation.members": 1}


def main(folder: Path) -> None:
    rng, rows = np.random.default_rng(0), ["scan,adjacent"]
    for number in range(PATIENTS):
        phantom = make_phantom(slices=SLICES, seed=rng)
        pixels = plant_lesion(phantom, [5, 6, 7], dense=True, seed=rng).scan.pixels
        for adjacent in (0, 1):
            middle = rng.integers(4, 8)
            order = list(rng.permutation([i for i in range(SLICES) if i not in (5, 6, 7)]))
            for step in (-1, 0, 1):
                order.insert(middle + step * (1 if adjacent else 3), 6 + step)
            scan, name = replace(phantom.scan, pixels=pixels[order]), f"p{number}-{adjacent}"
            write_dicom_series(scan, folder / "scans" / name, patient_id=f"p{number}")
            rows.append(f"{name},{adjacent}")
    (folder / "labels.csv").write_text("\n".join(rows))
    result = ctmil.compare(
        folder / "scans",
        folder / "labels.csv",
        out=folder / "out",
        grid="hlfsrnn-ablation",
        window="brain",
        seeds=1,
        set=SETTINGS,
    )
    print(result.summary())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
