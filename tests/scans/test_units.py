"""Values are Hounsfield units when air and soft tissue lie where they should, in every format."""

from dataclasses import replace

import numpy as np
import pytest

from ctmil.errors import InputError
from ctmil.scans import ScanWarning, read_scan
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("error::ctmil.scans.ScanWarning")

BODY = ex.body()
RADIUS = np.hypot(*(np.indices(BODY.hu.shape[1:]) - 23.5))
FORMATS = ["nii.gz", "nrrd", "mha", "dicom", "dicom without rescale", "tif"]


def write(kind, values, folder):
    truth = replace(BODY, hu=values.astype(np.int16))
    if kind == "tif":
        return ex.save_images(values.astype(np.float32), folder, "{}.tif")
    if kind.startswith("dicom"):
        lost = {} if kind == "dicom" else {"RescaleSlope": None, "RescaleIntercept": None}
        return ex.save_all(ex.datasets(truth, signed=True, intercept=0, **lost), folder)
    return (ex.save_nifti if kind == "nii.gz" else ex.save_itk)(truth, folder / f"ct.{kind}")


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("padding", "field"), [(-2000, 24), (-1024, 24), (-1000, 21), (-3024, 20)])
def test_padding_does_not_hide_that_values_were_never_rescaled(tmp_path, kind, padding, field):
    path = write(kind, np.where(field < RADIUS, padding, BODY.hu + 1024), tmp_path)
    with pytest.raises(InputError, match="--offset -1024"):
        read_scan(path)
    expected = np.where(field < RADIUS, -1024, BODY.hu)
    np.testing.assert_array_equal(read_scan(path, offset=-1024).pixels, expected)


@pytest.mark.parametrize("kind", FORMATS)
def test_an_offset_is_obeyed_or_refused_but_never_ignored(tmp_path, kind):
    path = write(kind, BODY.hu, tmp_path)
    np.testing.assert_array_equal(read_scan(path, offset=24).pixels, BODY.hu + 24)
    with pytest.raises(InputError, match="already in Hounsfield units"):
        read_scan(path, offset=-1024)


@pytest.mark.parametrize("kind", ["nii.gz", "dicom"])
def test_values_that_were_rescaled_twice_are_refused(tmp_path, kind):
    path = write(kind, BODY.hu - 1024, tmp_path)
    with pytest.raises(InputError, match="not in Hounsfield units"):
        read_scan(path)
    np.testing.assert_array_equal(read_scan(path, offset=1024).pixels, BODY.hu)


@pytest.mark.parametrize(
    "hu",
    [
        np.where(RADIUS > 20, -3024, BODY.hu),
        np.where(RADIUS > 12, -1024, BODY.hu),
        np.where(RADIUS < 8, -850, BODY.hu),
    ],
    ids=["padded", "skull stripped", "lung"],
)
def test_true_hounsfield_units_pass_without_a_word(tmp_path, hu):
    np.testing.assert_array_equal(read_scan(write("nii.gz", hu, tmp_path)).pixels, hu.clip(-1024))


def test_a_small_object_in_unscaled_air_is_not_taken_for_a_crop(tmp_path):
    stored = np.where(RADIUS > 24, -2000, np.where(RADIUS < 3, 1060, 24) + BODY.hu % 7)
    with pytest.raises(InputError, match="--offset"):
        read_scan(write("dicom", stored, tmp_path))


def test_a_volume_clipped_to_a_window_is_read_with_a_warning(tmp_path):
    with pytest.warns(ScanWarning, match="clipped"):
        scan = read_scan(write("nii.gz", BODY.hu.clip(-100, 400), tmp_path))
    np.testing.assert_array_equal(scan.pixels, BODY.hu.clip(-100, 400))


def test_no_offset_applies_to_display_values(tmp_path):
    with pytest.raises(InputError, match="8-bit"):
        read_scan(ex.save_images(ex.grey_volume(), tmp_path), offset=-1024)


@pytest.mark.parametrize("padded", [False, True])
def test_metal_survives_the_repair_of_twelve_signed_bits(tmp_path, padded):
    hu = BODY.hu.copy()
    hu[:, 24, 22:26] = (2048, 2096, 2700, 3071)
    hu[:, 3, 24] = -1060
    if padded:
        hu[:, RADIUS > 24] = -2000
    slices = ex.datasets(replace(BODY, hu=hu % 4096), intercept=0, BitsStored=12, HighBit=11)
    with pytest.warns(ScanWarning, match="read as signed"):
        np.testing.assert_array_equal(
            read_scan(ex.save_all(slices, tmp_path)).pixels, hu.clip(-1024)
        )


def test_unspecified_units_are_judged_by_the_pixels(tmp_path):
    tags = {"ImageType": ["DERIVED", "SECONDARY"], "RescaleType": "US"}
    with pytest.warns(ScanWarning, match="look like them"):
        ex.assert_is(read_scan(ex.save_all(ex.datasets(BODY, **tags), tmp_path / "ct")), BODY)
    flow = replace(BODY, hu=BODY.hu.clip(0, 90))
    with pytest.raises(InputError, match="not in Hounsfield units"):
        read_scan(ex.save_all(ex.datasets(flow, **tags), tmp_path / "flow"))
