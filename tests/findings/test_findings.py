"""Findings of planted evidence, their measures, and the FROC."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import dcmread
from scipy import ndimage

from ctmil.evaluation.froc import froc
from ctmil.findings import Candidate, CellMap, find_candidates, label_volume, measure
from ctmil.findings.lesions import match_lesions
from ctmil.preprocessing.crop import WHOLE_SLICE, CropTransform, Grid, Span
from ctmil.scans import Scan, read_scan, summarise
from ctmil.scans.maps import write_dicom_findings
from ctmil.scans.outline import Outline
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("ignore::ctmil.scans.ScanWarning")


def spread(cells, pixels=(80, 80)):
    sides = cells.shape[1:]
    return CellMap(cells.astype(np.float32), CropTransform.even(sides, pixels), Grid.even(sides))


def test_connected_evidence_is_one_finding_and_a_shoulder_is_none():
    cells = np.zeros((9, 16, 16))
    cells[2:5, 3:5, 10:13] = 0.5
    cells[3, 4, 11], cells[5, 5, 13] = 0.8, 0.45
    cells[3, 4, 9], cells[3, 4, 8] = 0.2, 0.3  # a shoulder, joined above half its own height
    cells[3, 12, 2], cells[8, 4, 11], cells[0, 0, 0] = 0.1, 0.6, 0.01
    found = find_candidates(spread(cells))
    assert [one.score for one in found] == pytest.approx([0.8, 0.6, 0.1])
    assert [(one.first, one.last, one.peak_index) for one in found] == [
        (2, 5, 3),
        (8, 8, 8),
        (3, 3, 3),
    ]
    assert [one.peak for one in found] == [(22, 57), (22, 57), (62, 12)]
    assert found[2].box == (60, 10, 64, 14)
    numbers = label_volume(spread(cells))
    assert [numbers[(one.peak_index, *one.peak)] for one in found] == [1, 2, 3]


@pytest.mark.parametrize("seed", range(5))
def test_each_finding_is_the_top_of_its_own_half_height_region(seed):
    cells = ndimage.gaussian_filter(np.random.default_rng(seed).random((8, 16, 16)) ** 30, 0.6)
    cells = cells.astype(np.float32)
    expected = []
    for place in np.argwhere((cells == ndimage.maximum_filter(cells, 3)) & (cells >= 0.02)):
        parts, _ = ndimage.label(cells >= cells[*place] / 2, np.ones((3, 3, 3)))
        if cells[parts == parts[*place]].max() == cells[*place]:
            expected.append(cells[*place])
    assert [one.score for one in find_candidates(spread(cells))] == sorted(expected)[::-1][:10]


def test_a_cold_scan_has_one_finding_and_none_lies_beyond_the_image():
    (only,) = find_candidates(spread(np.zeros((3, 4, 4))))
    assert only.score == 0
    cells = np.full((1, 8, 8), 0.001, np.float32)
    cells[0, 0, 4], cells[0, 4, 4] = 0.9, 0.01
    padded = CropTransform(Span(-20, 80, 40), Span(0, 80, 80))
    (only,) = find_candidates(CellMap(cells, padded, Grid.even((8, 8))))
    assert only.score == pytest.approx(0.01) and only.peak in [
        (r, c) for r in (24, 25) for c in (44, 45)
    ]


def test_a_model_without_a_map_finds_runs_of_slices():
    cells = np.array([0.1, 0.9, 0.6, 0, 0.4], np.float32)[:, None, None]
    found = find_candidates(CellMap(cells, CropTransform.even((1, 1), (9, 9)), WHOLE_SLICE))
    assert [(one.first, one.last, one.peak) for one in found] == [(1, 2, None), (4, 4, None)]


@pytest.mark.parametrize("column, side", [(58, "right"), (70, "midline"), (82, "left")])
def test_the_side_is_that_of_the_body_wherever_it_lies(tmp_path, column, side):
    volume = np.full((100, 60, 5), -1000, np.int16)
    volume[55:86, 10:50] = 30
    # The file's x runs to the patient's left, and its origin is in a corner.
    nibabel.save(nibabel.Nifti1Image(volume, np.diag([-2.0, -1.5, 4, 1])), tmp_path / "a.nii")
    candidate = Candidate(1, 1, 3, 2, (20, column), (18, column - 2, 21, column + 2))
    found = measure(candidate, summarise(read_scan(tmp_path / "a.nii")))
    assert tuple(vars(found).values()) == (side, 2 * column, 30, 8, 10, 6, 12)
    assert measure(candidate, summarise(Scan(volume.T, hounsfield=True))).side is None


@pytest.mark.parametrize("frames", ["single", "multiple"])
def test_the_binary_segmentation_lies_on_each_finding(tmp_path, frames):
    truth = ex.make_truth(shape=(7, 20, 26), tilt_deg=18, turn_deg=6)
    places = [(4, 7, 17), (1, 15, 3)]
    truth.hu[places[0]], truth.hu[places[1]] = 3001, 3002
    slices = ex.datasets(truth.flipped(0).flipped(2).transposed((0, 2, 1)))
    if frames == "single":
        scan = read_scan(ex.save_all(slices, tmp_path / "scan"))
    else:
        shuffled = ex.multiframe([slices[i] for i in (3, 0, 6, 2, 5, 1, 4)])
        scan = read_scan(ex.save(shuffled, tmp_path / "a.dcm"))
    numbers = np.where(scan.pixels > 3000, scan.pixels - 3000, 0).astype(np.uint8)
    ds = dcmread(write_dicom_findings(scan, numbers, ["1: a", "2: b"], tmp_path, label="x"))
    assert ds.SegmentationType == "BINARY" and ds.pixel_array.sum() == 2
    shared = ds.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    steps = np.multiply([down, across], np.c_[shared.PixelMeasuresSequence[0].PixelSpacing])
    for frame, *pixel in np.argwhere(ds.pixel_array):
        own = ds.PerFrameFunctionalGroupsSequence[frame]
        place = places[own.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1]
        found = own.PlanePositionSequence[0].ImagePositionPatient + pixel @ steps
        np.testing.assert_allclose(found, truth.origin + place @ truth.steps, atol=0.01)


def test_outlines_that_touch_across_slices_are_one_lesion():
    outlines = {3: [Outline(5, 5, 4, 4), Outline(20, 20, 3, 3)], 4: [Outline(7, 7, 4, 4)]}
    outlines[6] = [Outline(5, 5, 4, 4)]
    peaks = [(4, 10, 10), (3, 5, 5), (3, 21, 22), (5, 6, 6), (6, 6, 6), (2, 6, 6), (3, 4, 5)]
    found = [Candidate(1, at, at, at, peak, None) for at, *peak in peaks]
    assert match_lesions(found, outlines, (8, 30, 30)) == (3, [1, 1, 2, 0, 3, 0, 0])
    spanning = [Candidate(1, 1, 3, 2, peak, None) for peak in [(6, 6), (15, 15)]]
    assert match_lesions(spanning, outlines, (8, 30, 30))[1] == [0, 0]
    assert match_lesions(spanning, outlines, (8, 30, 30), positive_slices={2})[1] == [1, None]


def test_the_froc_of_a_worked_example():
    scans = pd.DataFrame({"patient": [*"AABC"], "lesions": [2, 1, 1, 0]}, index=[*"abcd"])
    rows = [
        ("a", 1, 0.9, 1),
        ("a", 2, 0.85, 1),
        ("a", 3, 0.3, 2),
        ("b", 1, 0.8, 0),
        ("b", 2, 0.6, 1),
    ]
    rows += [("c", 1, 0.95, None), ("d", 1, 0.6, 0), ("d", 2, 0.5, 0)]
    found = froc(pd.DataFrame(rows, columns=["scan", "finding", "score", "lesion"]), scans)
    assert (found.scans, found.outlined_scans, found.lesions) == (4, 3, 4)
    # At a quarter, the one false finding that is allowed is 0.8, and the tie at 0.6 stays out.
    assert [point.sensitivity.value for point in found.points] == [
        0.25,
        0.25,
        0.5,
        0.75,
        0.75,
        0.75,
    ]
    assert found.first_finding_hits.value == pytest.approx(1 / 3)


def test_a_runs_findings_agree_with_its_slices_and_masks(phantoms, tiny_run, tmp_path):
    import ctmil

    out = tmp_path / "out"
    run = ctmil.evaluate(
        tiny_run.out, phantoms.scans, phantoms.scan_labels, out=out, masks=phantoms.masks
    )
    findings = pd.read_csv(out / "findings.csv")
    first = findings[findings.finding == 1]
    assert first.scan.tolist() == run.scans.scan.tolist() and first.side.notna().all()
    assert (findings.groupby("scan").score.diff().dropna() <= 0).all()
    both = first.merge(run.slices, left_on=["scan", "peak_slice"], right_on=["scan", "slice"])
    assert (both.peak_row_x == both.peak_row_y).all() and (
        both.score_x <= both.score_y + 1e-6
    ).all()
    for row in findings.itertuples():
        path = phantoms.masks / f"{row.scan}_{row.peak_slice}.png"
        inside = path.exists() and np.asarray(Image.open(path))[row.peak_row, row.peak_column] > 0
        assert inside == (row.lesion > 0)
    figures = run.metrics["froc"]["lesion"]
    assert (figures["scans"], figures["outlined_scans"]) == (18, 9)
    assert figures["first_finding_hits"]["value"] == pytest.approx((first.lesion > 0).sum() / 9)
    assert "0.5 false findings per scan" in run.report.read_text()
