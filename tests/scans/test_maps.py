"""A lesion in a flipped, tilted, non-square scan has the peak on it in every format."""

import sys

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid

from ctmil.errors import InputError
from ctmil.scans import Scan, read_scan
from ctmil.scans.maps import write_dicom_map, write_nifti_map, write_png_overlays
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("ignore::ctmil.scans.ScanWarning")

LESION = (4, 7, 17)
TRUTH = ex.make_truth(shape=(7, 20, 26), tilt_deg=18, turn_deg=6)
TRUTH.hu[LESION] = 3000
LESION_LPS = TRUTH.origin + LESION @ TRUTH.steps
STORED = TRUTH.flipped(0).flipped(2).transposed((0, 2, 1))


def export(kind, folder):
    slices = ex.datasets(STORED)
    if kind == "nifti":
        return ex.save_nifti(STORED.transposed((2, 0, 1)), folder / "ct.nii.gz")
    if kind == "multiframe":
        return ex.save(ex.multiframe([slices[i] for i in (3, 0, 6, 2, 5, 1, 4)]), folder / "a.dcm")
    if kind == "nothing shared":
        ds = ex.multiframe(slices)
        for frame in ds.PerFrameFunctionalGroupsSequence:
            frame.update(ds.SharedFunctionalGroupsSequence[0])
        del ds.SharedFunctionalGroupsSequence
        return ex.save(ds, folder / "a.dcm")
    if kind == "uneven":
        del slices[4]
    if kind == "bare":
        return ex.save_all(slices, folder, uid.ImplicitVRLittleEndian, bare=True)
    return ex.save_all(slices, folder)


def read_with_map(kind, folder):
    scan = read_scan(export(kind, folder / "scan"))
    return scan, np.where(scan.pixels == 3000, 0.9, 0.1)


@pytest.mark.parametrize("kind", ["dicom", "multiframe", "uneven", "nifti"])
def test_nifti_peak_lies_on_the_lesion(tmp_path, kind):
    image = nibabel.load(write_nifti_map(*read_with_map(kind, tmp_path), tmp_path / "map.nii.gz"))
    index = np.linalg.inv(image.affine) @ [*(LESION_LPS * [-1, -1, 1]), 1]
    assert index[2] == pytest.approx(round(index[2]), abs=0.01) or kind == "nifti"
    values = image.get_fdata()
    assert values[tuple(np.rint(index[:3]).astype(int))] == pytest.approx(0.9)
    assert (values > 0.5).sum() <= (2 if kind == "uneven" else 1)
    if kind == "nifti":
        original = nibabel.load(tmp_path / "scan" / "ct.nii.gz")
        np.testing.assert_allclose(image.affine, original.affine, atol=1e-4)
        np.testing.assert_array_equal(values > 0.5, original.get_fdata() == 3000)


@pytest.mark.parametrize("kind", ["dicom", "multiframe", "nothing shared", "uneven", "bare"])
def test_dicom_peak_lies_on_the_lesion(tmp_path, kind):
    ds = dcmread(write_dicom_map(*read_with_map(kind, tmp_path), tmp_path / "out", label="blöd"))
    frame, row, column = np.unravel_index(ds.pixel_array.argmax(), ds.pixel_array.shape)
    shared, own = ds.SharedFunctionalGroupsSequence[0], ds.PerFrameFunctionalGroupsSequence[frame]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    rows_mm, columns_mm = shared.PixelMeasuresSequence[0].PixelSpacing
    origin = np.array(own.PlanePositionSequence[0].ImagePositionPatient)
    peak = origin + row * rows_mm * down + column * columns_mm * across
    np.testing.assert_allclose(peak, LESION_LPS, atol=0.01)
    assert ds.pixel_array.max() / ds.MaximumFractionalValue == pytest.approx(0.9, abs=0.01)
    original = ex.datasets(STORED)[0]
    assert (ds.Rows, ds.Columns) == (original.Rows, original.Columns)
    assert ds.FrameOfReferenceUID == original.FrameOfReferenceUID
    assert ds.StudyInstanceUID == original.StudyInstanceUID
    assert ds.SeriesInstanceUID != original.SeriesInstanceUID
    assert ds.SegmentSequence[0].SegmentLabel == "blöd"


def test_a_dicom_map_keeps_the_name_and_never_prints_it(tmp_path, recwarn, caplog):
    scan = read_scan(ex.save_all(ex.datasets(STORED, PatientName="Onename"), tmp_path / "scan"))
    path = write_dicom_map(scan, np.zeros(scan.pixels.shape), tmp_path, label="x")
    assert dcmread(path).PatientName == "Onename"
    assert "Onename" not in caplog.text + "".join(str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("kind", ["dicom", "multiframe", "nifti"])
def test_a_map_drawn_slice_by_slice_is_written_like_the_array(tmp_path, kind):
    scan = read_scan(export(kind, tmp_path / "scan"))
    maps = np.random.default_rng(0).random(scan.pixels.shape, np.float32)
    whole, drawn = (
        write_nifti_map(scan, given, tmp_path / name).read_bytes()
        for name, given in (("whole.nii", maps), ("drawn.nii", maps.__getitem__))
    )
    assert whole == drawn


def test_files_with_one_uid_get_no_dicom_map(tmp_path):
    scan = read_scan(ex.save_all(ex.datasets(STORED, SOPInstanceUID="1.2.3"), tmp_path / "scan"))
    with pytest.raises(InputError, match="one SOP instance UID"):
        write_dicom_map(scan, np.zeros(scan.pixels.shape), tmp_path, label="x")


def test_png_is_coloured_on_the_lesion_and_grey_elsewhere(tmp_path):
    scan, maps = read_with_map("dicom", tmp_path)
    write_png_overlays(scan, maps > 0.5, tmp_path / "out", window=(500, 1000))
    pictures = np.stack([Image.open(tmp_path / "out" / f"{i}.png") for i in range(7)]).astype(int)
    coloured = np.ptp(pictures, axis=-1) > 0
    assert np.argwhere(coloured).tolist() == [list(LESION)]
    expected = np.clip(TRUTH.hu / 1000, 0, 1) * 255
    np.testing.assert_allclose(pictures[..., 0][~coloured], expected[~coloured], atol=0.51)


def test_an_image_stack_keeps_its_numbers_and_values(tmp_path):
    volume = ex.grey_volume()
    scan = read_scan(ex.save_images(volume, tmp_path / "scan", start=9))
    write_png_overlays(scan, np.zeros(volume.shape), tmp_path, window=None)
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "10.png"))[..., 1], volume[1])
    image = nibabel.load(write_nifti_map(scan, volume / 255, tmp_path / "map.nii"))
    assert image.header["sform_code"] == image.header["qform_code"] == 0
    with pytest.raises(InputError, match="not read from DICOM"):
        write_dicom_map(scan, volume / 255, tmp_path, label="x")


@pytest.mark.parametrize("maps", [np.zeros((2, 2, 2)), TRUTH.hu, np.full(TRUTH.hu.shape, np.nan)])
def test_a_map_of_another_shape_or_range_is_refused(tmp_path, maps):
    with pytest.raises(InputError, match="the map has"):
        write_nifti_map(Scan(TRUTH.hu, hounsfield=True), maps, tmp_path / "map.nii")


def test_without_highdicom_the_refusal_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(InputError, match="pip install highdicom"):
        write_dicom_map(*read_with_map("dicom", tmp_path), tmp_path, label="x")
