"""Image stacks and NIfTI volumes: what they cannot say is asked for, never guessed."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
from PIL import Image

from ctmil.errors import InputError
from ctmil.scans import ScanWarning, read_scan
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("error::ctmil.scans.ScanWarning")

GREY = ex.grey_volume(slices=12)
MASKS = (GREY > 200) * np.uint8(255)
TRUTH = ex.make_truth()


@pytest.mark.parametrize("name", ["{}.png", "{}.PNG", "p7_s{}_v2.tif", "{0}_z{0}5.bmp"])
@pytest.mark.parametrize("as_rgb", [False, True])
def test_stacks_keep_their_values_and_numeric_order(tmp_path, name, as_rgb):
    ex.save_images(np.stack([GREY] * 3, -1) if as_rgb else GREY, tmp_path / "brain", name, start=3)
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.pixels, GREY, strict=True)
    assert scan.slice_numbers == tuple(range(3, 15))
    assert (scan.hounsfield, scan.positions_mm, scan.pixel_spacing_mm) == (False, None, None)


@pytest.mark.parametrize("name", ["{}_HGE_Seg.jpg", "mask{}.png", "{}_bleed.png", "m{}.png"])
def test_masks_among_slices_are_left_out_and_listed(tmp_path, name):
    ex.save_images(MASKS, ex.save_images(GREY, tmp_path), name)
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.pixels, GREY)
    assert name.format(1) in scan.notes[0]


def test_a_mask_numbered_like_a_slice_is_left_out(tmp_path):
    with pytest.warns(ScanWarning, match="13.png"):
        scan = read_scan(ex.save_images([*GREY, MASKS[0]], tmp_path))
    np.testing.assert_array_equal(scan.pixels, GREY)


def test_one_window_folder_is_read(tmp_path):
    ex.save_images(GREY, tmp_path / "brain")
    ex.save_images(GREY // 2, tmp_path / "bone")
    np.testing.assert_array_equal(read_scan(tmp_path).pixels, GREY)
    np.testing.assert_array_equal(read_scan(tmp_path, series="Bone").pixels, GREY // 2)


def test_a_missing_number_warns(tmp_path):
    (ex.save_images(GREY, tmp_path) / "5.png").unlink()
    with pytest.warns(ScanWarning, match="after slice 4"):
        assert read_scan(tmp_path).slice_numbers[3:5] == (4, 6)


def test_one_image_and_one_tiff_are_scans(tmp_path):
    first, *rest = map(Image.fromarray, GREY)
    first.save(tmp_path / "one.png")
    first.save(tmp_path / "all.tif", save_all=True, append_images=rest)
    np.testing.assert_array_equal(read_scan(tmp_path / "one.png").pixels, GREY[:1])
    np.testing.assert_array_equal(read_scan(tmp_path / "all.tif").pixels, GREY)


@pytest.mark.parametrize(
    ("name", "image", "cause"),
    [
        ("5.png", GREY[0, :8], "5.png: is 8×20"),
        ("5.png", np.moveaxis(GREY[:3], 0, -1), "5.png: is in colour"),
        ("5.png", GREY[0].astype("u2"), "8-bit and 16-bit"),
        ("5.jpg", GREY[0], "same slice number"),
    ],
)
def test_an_image_that_does_not_fit_is_refused(tmp_path, name, image, cause):
    Image.fromarray(image).save(ex.save_images(GREY, tmp_path) / name)
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path)


@pytest.mark.parametrize("offset", [-1024, -32768])
@pytest.mark.parametrize("as_nifti", [False, True])
def test_shifted_values_need_their_offset(tmp_path, offset, as_nifti):
    shifted = (TRUTH.hu.astype(int) - offset).astype("u2")
    if as_nifti:
        ex.save_nifti(replace(TRUTH, hu=shifted), tmp_path / "ct.nii", "u2")
    else:
        ex.save_images(shifted, tmp_path)
    with pytest.raises(InputError, match="--offset"):
        read_scan(tmp_path)
    np.testing.assert_array_equal(read_scan(tmp_path, offset=offset).pixels, TRUTH.hu, strict=True)


def test_windowed_nifti_must_be_declared(tmp_path):
    path = ex.save_nifti(replace(TRUTH, hu=GREY), tmp_path / "ct.nii", "f4")
    with pytest.raises(InputError, match="--prewindowed"):
        read_scan(path)
    scan = read_scan(path, prewindowed=True)
    np.testing.assert_array_equal(scan.pixels, GREY, strict=True)
    assert not scan.hounsfield


@pytest.mark.parametrize(
    ("hu", "cause"), [(TRUTH.hu / 500, "normalised"), (np.stack([TRUTH.hu] * 2, -1), "4-D")]
)
def test_nifti_that_is_not_one_ct_is_refused(tmp_path, hu, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(ex.save_nifti(replace(TRUTH, hu=hu), tmp_path / "ct.nii", "f4"))


def test_nifti_orientation_in_conflict_or_absent(tmp_path):
    image, path = ex.nifti_image(TRUTH), tmp_path / "ct.nii"
    image.header.set_qform(ex.nifti_image(TRUTH.flipped(2)).affine, 1)
    image.to_filename(path)
    with pytest.warns(ScanWarning, match="sform was used"):
        ex.assert_is(read_scan(path), TRUTH)
    nibabel.Nifti1Image(TRUTH.hu, None).to_filename(path)
    with pytest.raises(InputError, match="orientation is unknown"):
        read_scan(path)


def test_nifti_in_metres_with_a_fourth_axis_of_one(tmp_path):
    metres = ex.Truth(TRUTH.hu[..., None], TRUTH.origin / 1000, TRUTH.steps / 1000)
    image = ex.nifti_image(metres)
    image.header.set_xyzt_units("meter", "sec")
    image.to_filename(tmp_path / "ct.nii")
    ex.assert_is(read_scan(tmp_path), TRUTH)
