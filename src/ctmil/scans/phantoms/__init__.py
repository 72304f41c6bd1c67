"""Synthetic CT with known lesions, for the demo and for tests."""

from ctmil.scans.phantoms.anatomy import Phantom, make_phantom
from ctmil.scans.phantoms.cohort import PhantomCohort, write_cohort
from ctmil.scans.phantoms.lesions import plant_lesion
from ctmil.scans.phantoms.writing import write_dicom_series

__all__ = [
    "Phantom",
    "PhantomCohort",
    "make_phantom",
    "plant_lesion",
    "write_cohort",
    "write_dicom_series",
]
