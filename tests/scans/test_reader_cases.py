"""Real and derived exports, against answers that were worked out with other readers."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from ctmil.errors import InputError
from ctmil.scans import find_scans, read_scan, summarise

DATA = Path(os.environ.get("CTMIL_DATA", Path(__file__).parents[3] / "shared" / "data"))
FOLDER = DATA / "reader-cases"
CASES = json.loads((FOLDER / "expected.json").read_text())["cases"] if FOLDER.is_dir() else {}
CAUSES = {
    "philips_localizer_only": "localizer",
    "philips_dose_report": "dose page",
    "siemens_same_position": "time series",
    "toshiba_perfusion_4d": "19 volumes",
    "dicomdir_two_patients": "2 patients",
    "ge_big_gap": "gap of 202.5 mm",
    "no_meta_stray_byte": "cannot be parsed as DICOM",
    "ts_jpeg_progressive_retired": "JPEG Full Progression",
    "enhanced_ct_perfusion": "not in Hounsfield units",
    "nonct_mr": "modality MR",
    "nonct_rtstruct": "modality RTSTRUCT",
    "nonct_seg": "modality SEG",
    "nifti_8bit_oblique": "--prewindowed",
    "derived_truncated_slice": "6.dcm: truncated",
    "derived_nifti_no_orientation": "orientation is unknown",
    "derived_nifti_4d": "4-D",
}

pytestmark = [
    pytest.mark.skipif(not CASES, reason="needs the data in CTMIL_DATA"),
    pytest.mark.filterwarnings("ignore::ctmil.scans.ScanWarning"),
]


def assert_matches(scan, case):
    pixels, close = scan.pixels, np.testing.assert_allclose
    tolerance = case.get("mean_hu_tolerance", 0.01)
    assert pixels.shape == (case["n_slices"], case["rows"], case["columns"])
    close(pixels.mean(axis=(1, 2), dtype=float), case["mean_hu_clipped"], atol=tolerance)
    if "positions_mm" not in case:
        return
    halves = np.split(pixels[len(pixels) // 2], [case["rows"] // 2])
    parts = [part for half in halves for part in np.split(half, [case["columns"] // 2], axis=1)]
    close([p.mean(dtype=float) for p in parts], case["mid_slice_quadrant_mean_hu"], atol=tolerance)
    close(scan.positions_mm, case["positions_mm"], atol=2e-3)
    close(scan.pixel_spacing_mm, case["pixel_spacing_mm"], atol=1e-5)
    close(scan.geometry.normal, case["normal_lps"], atol=1e-5)
    close(scan.geometry.to_lps([0, -1], 0, 0), case["first_pixel_lps_mm"], atol=2e-3)


@pytest.mark.parametrize("name", CASES)
def test_case_gives_its_stated_answer(name):
    case = CASES[name]
    path = FOLDER / case["path"]
    if case["expect"] == "refuse" or name in CAUSES:
        assert case["expect"] in ("refuse", "read_or_refuse")
        with pytest.raises(InputError, match=re.escape(CAUSES[name])):
            read_scan(path)
        return
    scan = read_scan(path, offset=case.get("offset"))
    assert_matches(scan, case["candidates"][0] if case["expect"] == "choose" else case)
    assert bool(scan.warnings) == (case["expect"] != "read")
    assert len(find_scans(path)) == 1


def test_each_reconstruction_can_be_chosen_by_its_uid():
    case = CASES["philips_study_tree"]
    for candidate in case["candidates"]:
        scan = read_scan(FOLDER / case["path"], series=candidate["series_instance_uid"])
        assert_matches(scan, candidate)


def test_a_windowed_volume_is_read_when_declared():
    case = CASES["nifti_8bit_oblique"]
    scan = read_scan(FOLDER / case["path"], prewindowed=True)
    assert not scan.hounsfield
    assert_matches(scan, case)


@pytest.mark.parametrize(
    ("path", "anatomy"),
    [
        ("reader-cases/ge_tilt_uneven", "head"),
        ("reader-cases/philips_axial", "head"),
        ("lung-pet-ct-dx", "chest"),
        ("reader-cases/nifti_abdomen", "abdomen"),
        ("reader-cases/tcia_flipped_rows_un_vr", "abdomen"),
        ("reader-cases/siemens_tilt", "unknown"),
        ("ct-ich/Patients_CT/049", "unknown"),
    ],
)
def test_anatomy_of_real_scans(path, anatomy):
    summary = summarise(read_scan(DATA / path))
    assert summary.anatomy == anatomy, summary.tissue


@pytest.mark.parametrize(
    ("path", "count", "first"),
    [
        ("ct-ich/Patients_CT", 82, "049"),
        ("ct-ich/Patients_CT/049", 1, "049"),
        ("phe-sich/scans", 39, "0006"),
        ("lung-pet-ct-dx", 1, "A0002"),
        ("reader-cases/philips_study_tree/S21570", 1, "S21570"),
    ],
)
def test_real_cohorts_are_found(path, count, first):
    sources = find_scans(DATA / path)
    assert (len(sources), sources[0].name) == (count, first)
