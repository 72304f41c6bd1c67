"""A labelled cohort of phantoms on disk."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ctmil.errors import InputError
from ctmil.scans.phantoms.anatomy import Region, make_phantom
from ctmil.scans.phantoms.lesions import plant_lesion
from ctmil.scans.phantoms.writing import write_dicom_series


@dataclass(frozen=True)
class PhantomCohort:
    scans: Path
    """A folder of DICOM files for each scan."""
    scan_labels: Path
    """scan, lesion"""
    slice_labels: Path
    """scan, slice, lesion"""
    masks: Path
    """`<scan>_<slice>.png` for each slice with a lesion."""


def write_cohort(
    folder: Path | str,
    *,
    scans: int = 40,
    slices: int = 12,
    size: int = 128,
    anatomy: Region = "head",
    seed: int = 0,
) -> PhantomCohort:
    """Half of the scans get a lesion, and half of the lesions are denser than tissue.

    Anatomy and acquisition are drawn without regard to the label.
    """
    folder = Path(folder)
    cohort = PhantomCohort(*(folder / n for n in ("scans", "scans.csv", "slices.csv", "masks")))
    if taken := [path for path in vars(cohort).values() if path.exists()]:
        raise InputError(f"{taken[0]}: already exists. Write the phantoms to an empty folder.")
    cohort.masks.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    ranks = rng.permutation(scans)
    scan_rows, slice_rows = ["scan,lesion"], ["scan,slice,lesion"]
    for number, (rank, own) in enumerate(zip(ranks, rng.spawn(scans), strict=True), 1):
        name = f"{anatomy}{number:03}"
        phantom = make_phantom(anatomy, slices=slices, size=size, seed=own)
        if rank < scans // 2:
            shortest = max(slices // 6, 1)
            length = int(own.integers(shortest, max(slices // 3, shortest) + 1))
            first = int(own.integers(slices - length + 1))
            span = range(first, first + length)
            phantom = plant_lesion(phantom, span, dense=bool(rank % 2 == 0), seed=own)
        # Counted from 0, a slice has one number as an index, an instance and a file.
        write_dicom_series(
            phantom.scan, cohort.scans / name, patient_id=f"{name}-{seed}", first_number=0
        )
        marked = [bool(mask.any()) for mask in phantom.lesion]
        scan_rows.append(f"{name},{any(marked):d}")
        slice_rows += [f"{name},{index},{label:d}" for index, label in enumerate(marked)]
        for index in np.flatnonzero(marked):
            mask = Image.fromarray(phantom.lesion[index] * np.uint8(255))
            mask.save(cohort.masks / f"{name}_{index}.png")
    cohort.scan_labels.write_text("\n".join(scan_rows) + "\n")
    cohort.slice_labels.write_text("\n".join(slice_rows) + "\n")
    return cohort
