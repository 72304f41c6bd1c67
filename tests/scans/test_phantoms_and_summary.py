"""Phantoms agree with their labels, and summaries with what was drawn."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread
from pydicom.pixels import apply_rescale

from ctmil.errors import InputError
from ctmil.scans import Scan, ScanSummary, body_mask, content_hash, find_scans, summarise
from ctmil.scans.phantoms import make_phantom, plant_lesion, write_cohort, write_dicom_series


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("anatomy", ["head", "chest"])
def test_a_cohort_agrees_with_its_tables_and_masks(tmp_path, anatomy):
    cohort = write_cohort(tmp_path, scans=8, slices=6, size=64, anatomy=anatomy)
    scans = {source.name: source.read() for source in find_scans(cohort.scans)}
    labels = {row["scan"]: int(row["lesion"]) for row in rows(cohort.scan_labels)}
    marked = {(r["scan"], int(r["slice"])) for r in rows(cohort.slice_labels) if r["lesion"] == "1"}
    assert list(labels) == list(scans)
    assert sum(labels.values()) == 4
    assert {name for name, _ in marked} == {name for name in labels if labels[name]}
    assert len(list(cohort.masks.iterdir())) == len(marked)
    assert len({scan.patient_key for scan in scans.values()}) == 8
    assert {summarise(scan).anatomy for scan in scans.values()} == {anatomy}
    assert not any(scan.notes for scan in scans.values())
    tissue_hu, contrasts = {"head": 34, "chest": -730}[anatomy], []
    for name, index in marked:
        mask = np.asarray(Image.open(cohort.masks / f"{name}_{index}.png")) > 0
        lesion_hu = np.median(scans[name].pixels[index][mask])
        contrasts.append((lesion_hu - tissue_hu) / scans[name].header_window[1])
    assert min(contrasts) < 0 < max(contrasts)
    assert np.abs(contrasts).min() > 0.12
    with pytest.raises(InputError, match="already exists"):
        write_cohort(tmp_path)


def test_a_lesion_changes_only_its_own_slices_and_the_seed_repeats():
    clean = make_phantom(slices=6, size=64, seed=3)
    planted = plant_lesion(clean, [1, 4], dense=True)
    changed = planted.scan.pixels != clean.scan.pixels
    assert np.flatnonzero(changed.any(axis=(1, 2))).tolist() == [1, 4]
    assert changed[planted.lesion].all()
    again, other = (make_phantom(slices=6, size=64, seed=seed).scan for seed in (3, 4))
    assert content_hash(other) != content_hash(clean.scan) == content_hash(again)


def test_pydicom_reads_what_was_written(tmp_path):
    pixels = np.random.default_rng(0).integers(-1024, 3000, (3, 5, 7))
    files = [dcmread(path) for path in write_dicom_series(pixels, tmp_path)]
    np.testing.assert_array_equal([apply_rescale(ds.pixel_array, ds) for ds in files], pixels)
    assert [ds.ImagePositionPatient[2] for ds in files] == [0, 5, 10]
    assert len({ds.SOPInstanceUID for ds in files if ds.SOPInstanceUID.is_valid}) == 3


def test_tissue_of_a_drawn_body_on_a_couch():
    y, x = np.mgrid[-64:64, -64:64]
    body, image = np.hypot(y, x) < 50, np.full((128, 128), -1000)
    image[body] = 40
    image[np.hypot(y, x + 20) < 20] = -800
    image[np.hypot(y, x - 25) < 10] = 700
    image[120:122] = 300
    assert np.mean(body_mask(image, hounsfield=True) != body) < 0.002
    scan = Scan(np.stack([image] * 3), True, positions_mm=np.r_[0, 2, 4], pixel_spacing_mm=(1, 3))
    summary = summarise(scan)
    tissue = summary.tissue
    assert tissue.body_fraction == pytest.approx(np.pi * 50**2 / 128**2, rel=0.02)
    assert tissue.body_width_mm == pytest.approx(300, rel=0.02)
    assert tissue.lung_fraction == pytest.approx((20 / 50) ** 2, rel=0.05)
    assert tissue.bone_fraction == pytest.approx((10 / 50) ** 2, rel=0.05)
    assert (tissue.median, summary.slice_gap_mm, summary.anatomy) == (40, 2, "chest")
    assert ScanSummary.model_validate_json(summary.model_dump_json()) == summary


@pytest.mark.parametrize(
    "scan", [Scan(np.full((1, 1, 1), -1024), True), Scan(np.zeros((2, 9, 9), "u1"), False)]
)
def test_an_empty_scan_has_no_body(scan):
    summary = summarise(scan)
    assert (summary.anatomy, summary.tissue.body_fraction) == ("unknown", 0)


def test_a_scan_must_be_a_volume():
    with pytest.raises(InputError, match=r"\[slice, row, column\]"):
        Scan(np.zeros((4, 4)), hounsfield=True)


def test_importing_loads_no_reader():
    heavy = {"pydicom", "nibabel", "scipy", "PIL", "imagecodecs"}
    code = f"import sys, ctmil.scans; sys.exit(any(name in sys.modules for name in {heavy}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
