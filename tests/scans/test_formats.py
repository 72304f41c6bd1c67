"""NRRD, MetaImage and zip files give the same scan as any other format, within the same limits."""

import gzip
import tempfile
import tracemalloc
import zipfile
import zlib
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK
from pydicom import dcmread

from ctmil.errors import InputError
from ctmil.scans import find_scans, read_label_volume, read_scan, search_scans
from ctmil.scans.embeddings import read_embeddings
from ctmil.scans.maps import write_dicom_map, write_nifti_map
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("error::ctmil.scans.ScanWarning")

TRUTH = ex.make_truth(turn_deg=8)
SUFFIXES = ["nrrd", "nhdr", "mha", "mhd"]


def edited(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    return path


def refused_in_little_memory(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read_scan(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("compress", [False, True])
def test_any_axis_order_gives_the_same_scan_and_mask(tmp_path, suffix, compress):
    rng = np.random.default_rng(0)
    for number in range(4):
        stored = TRUTH.scrambled(rng, keep_slices=False)
        ex.save_itk(stored, tmp_path / "scans" / f"s{number}.{suffix}", compress=compress)
        mask = replace(stored, hu=(stored.hu > 900).astype(np.uint8))
        labels = read_label_volume(ex.save_itk(mask, tmp_path / f"m.{suffix}", compress=compress))
        np.testing.assert_array_equal(labels.values, TRUTH.hu > 900)
    search = search_scans(tmp_path / "scans")
    assert ([source.name for source in search.sources], search.skipped) == (
        ["s0", "s1", "s2", "s3"],
        [],
    )
    for source in search.sources:
        assert len(source.files) == (2 if suffix in ("nhdr", "mhd") else 1)
        ex.assert_is(source.read(), TRUTH)


def test_big_endian_nrrd_in_ras(tmp_path):
    steps = " ".join("({},{},{})".format(*step * [-1, -1, 1]) for step in TRUTH.steps[::-1])
    header = (
        "NRRD0005\ntype: float\ndimension: 3\nspace: RAS\nsizes: 24 20 6\nendian: big\n"
        f"space directions: {steps}\nencoding: gzip\n"
        "space origin: ({},{},{})\n\n".format(*TRUTH.origin * [-1, -1, 1])
    )
    path = tmp_path / "ct.nrrd"
    path.write_bytes(header.encode() + gzip.compress(TRUTH.hu.astype(">f4").tobytes()))
    ex.assert_is(read_scan(path), TRUTH)


def test_big_endian_metaimage_after_a_foreign_header(tmp_path):
    path = edited(ex.save_itk(TRUTH, tmp_path / "ct.mhd"), b"MSB = False", b"MSB = True")
    edited(path, b"ElementDataFile = ct.raw", b"HeaderSize = -1\r\nElementDataFile = ct.img")
    (tmp_path / "ct.raw").unlink()
    (tmp_path / "ct.img").write_bytes(b"x" * 77 + TRUTH.hu.astype(">i2").tobytes())
    ex.assert_is(read_scan(tmp_path), TRUTH)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("compress", [False, True])
def test_damage_gives_a_refusal_or_the_right_scan(tmp_path, suffix, compress):
    path = ex.save_itk(TRUTH, tmp_path / f"ct.{suffix}", compress=compress)
    victim = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    data = victim.read_bytes()
    for length in (0, 30, 200, len(data) // 2, len(data) - 1):
        victim.write_bytes(data[:length])
        with pytest.raises(InputError, match=path.name):
            read_scan(path)
    if compress:
        victim.write_bytes(data[:-900] + bytes([data[-900] ^ 4]) + data[-899:])
        with pytest.raises(InputError, match="damaged"):
            read_scan(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("sizes", "cause"),
    [(b"30000 30000 30000", "limit"), (b"1024 1024 2000", "claims"), (b"24 20 5", "claims")],
)
def test_a_false_size_is_refused(tmp_path, suffix, compress, sizes, cause):
    path = ex.save_itk(TRUTH, tmp_path / f"ct.{suffix}", compress=compress)
    refused_in_little_memory(edited(path, b"24 20 6", sizes), cause)


def test_compressed_voxels_that_never_end_are_refused(tmp_path):
    path = ex.save_itk(TRUTH, tmp_path / "ct.mhd", compress=True)
    (tmp_path / "ct.zraw").write_bytes(zlib.compress(TRUTH.hu.tobytes() + bytes(2**26), 1))
    refused_in_little_memory(path, "damaged")


@pytest.mark.parametrize("suffix", ["nhdr", "mhd"])
@pytest.mark.parametrize("name", ["../ct.raw", "..\\ct.raw", "{}/ct.raw", "LIST", "absent.raw"])
def test_a_header_reaches_only_files_beside_it(tmp_path, suffix, name):
    path = ex.save_itk(TRUTH, tmp_path / "scans" / f"ct.{suffix}")
    (path.parent / "ct.raw").rename(tmp_path / "ct.raw")
    edited(path, b"ct.raw", name.format(tmp_path).encode())
    with pytest.raises(InputError, match=r"outside|list of files|missing"):
        read_scan(path)
    assert find_scans(path.parent)[0].files == (path,)


@pytest.mark.parametrize("suffix", ["nrrd", "mha", "nii.gz"])
def test_a_bare_array_has_no_orientation(tmp_path, suffix):
    path = tmp_path / f"ct.{suffix}"
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(TRUTH.hu), str(path))
    with pytest.raises(InputError, match="identity"):
        read_scan(path)


def test_only_an_affine_without_any_information_is_distrusted(tmp_path):
    affine, path = np.eye(4), tmp_path / "ct.nii"
    nibabel.Nifti1Image(TRUTH.hu, affine).to_filename(path)
    with pytest.raises(InputError, match="identity"):
        read_scan(path)
    affine[:3, 3] = -90
    nibabel.Nifti1Image(TRUTH.hu.T, affine).to_filename(path)
    np.testing.assert_array_equal(read_scan(path).pixels, TRUTH.hu[:, ::-1, ::-1])


@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
def test_several_channels_are_refused(tmp_path, suffix):
    image = SimpleITK.GetImageFromArray(np.stack([TRUTH.hu] * 2, -1), isVector=True)
    SimpleITK.WriteImage(image, str(path := tmp_path / f"ct.{suffix}"))
    with pytest.raises(InputError, match="4-D"):
        read_scan(path)


@pytest.mark.parametrize("excess", [b"\n", bytes(16), bytes(4096)])
def test_padding_after_the_voxels_is_ignored(tmp_path, excess):
    path = ex.save_nifti(TRUTH, tmp_path / "ct.nii")
    path.write_bytes(path.read_bytes() + excess)
    ex.assert_is(read_scan(path), TRUTH)


@pytest.mark.parametrize("shape", [(4, 48, 48), (4, 48, 48, 1), (1, 4, 48, 48)])
def test_a_volume_in_a_bare_array_is_not_taken_for_embeddings(shape):
    with pytest.raises(InputError, match="CT volume"):
        read_embeddings(ex.body().hu.reshape(shape), "s1")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_zip_is_one_scan_with_its_numbers_identifiers_and_maps(tmp_path, temporary):
    ex.save_all(ex.datasets(TRUTH.flipped(0)), tmp_path / "export" / "DICOM" / "SE1", name="I{}0")
    (tmp_path / "export" / "DICOM" / "SE1" / "._I10").write_text("a resource fork")
    archive = ex.zip_folder(tmp_path / "export", tmp_path / "scans" / "s1.zip")
    (source,) = find_scans(archive.parent)
    assert source.name == "s1" and ex.PATIENT_ID in source.aliases
    ex.assert_is(scan := source.read(), TRUTH)
    assert scan.instance_numbers == (6, 5, 4, 3, 2, 1)
    assert scan.file_numbers == (60, 50, 40, 30, 20, 10)
    heat = np.zeros(scan.pixels.shape)
    heat[1] = 1
    written = dcmread(write_dicom_map(scan, heat, tmp_path / "out", label="bleed"))
    hot = written.PerFrameFunctionalGroupsSequence[written.pixel_array.max((1, 2)).argmax()]
    source_image = hot.DerivationImageSequence[0].SourceImageSequence[0]
    assert source_image.ReferencedSOPInstanceUID == scan.sop_instance_uids[1]
    assert (list(archive.parent.iterdir()), list(temporary.iterdir())) == ([archive], [])


def test_a_zip_may_hold_any_format(tmp_path):
    ex.save_itk(TRUTH, tmp_path / "a" / "ct.mhd")
    ex.save_images(ex.grey_volume(), tmp_path / "b", start=7)
    ex.assert_is(read_scan(ex.zip_folder(tmp_path / "a", tmp_path / "a.zip")), TRUTH)
    assert read_scan(ex.zip_folder(tmp_path / "b", tmp_path / "b.zip")).slice_numbers == (
        7,
        8,
        9,
        10,
    )


def test_a_refusal_names_the_file_inside_the_zip(tmp_path, temporary):
    victim = ex.save_all(ex.datasets(TRUTH), tmp_path / "export") / "3.dcm"
    victim.write_bytes(victim.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"s1\.zip.3\.dcm: truncated"):
        read_scan(ex.zip_folder(victim.parent, tmp_path / "s1.zip"))
    assert not list(temporary.iterdir())


def test_a_damaged_zip_is_refused(tmp_path):
    path = ex.zip_folder(ex.save_all(ex.datasets(TRUTH), tmp_path / "export"), tmp_path / "s.zip")
    data = path.read_bytes()
    for damaged in (b"", data[: len(data) // 2], data[:900] + bytes([data[900] ^ 1]) + data[901:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="zip file is truncated or damaged"):
            read_scan(path)


@pytest.mark.parametrize("name", ["../1.dcm", "a/../../1.dcm", "..\\1.dcm", "{}/1.dcm", "C:1.dcm"])
def test_no_path_leads_out_of_a_zip(tmp_path, temporary, name):
    with zipfile.ZipFile(path := tmp_path / "s.zip", "w") as archive:
        archive.writestr(name.format(tmp_path), "text")
    with pytest.raises(InputError, match="leads out"):
        read_scan(path)
    assert not list(tmp_path.rglob("*.dcm"))


def test_a_zip_that_expands_beyond_reason_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "s.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("1.dcm", bytes(100 * 2**20))
    refused_in_little_memory(path, "over the limit")


def test_a_zip_of_a_cohort_is_refused(tmp_path):
    for study, patient in enumerate(["ann", "bob"], 1):
        ex.save_all(ex.datasets(TRUTH, study=study, PatientID=patient), tmp_path / "all" / patient)
    with pytest.raises(InputError, match="one zip file for each scan"):
        read_scan(ex.zip_folder(tmp_path / "all", tmp_path / "all.zip"))


@pytest.mark.parametrize("axes", [(1, 0, 2), (2, 0, 1), (2, 1, 0)])
@pytest.mark.parametrize("flipped", [0, 1])
def test_coronal_and_sagittal_series_are_resliced_and_mapped_back(tmp_path, axes, flipped):
    stored = TRUTH.transposed(axes).flipped(flipped)
    scan = read_scan(ex.save_all(ex.datasets(stored), tmp_path / "scan"))
    ex.assert_is(scan, TRUTH)
    assert (scan.sop_instance_uids, scan.instance_numbers, scan.file_numbers) == (None,) * 3
    heat = scan.pixels > 900
    nifti = read_label_volume(write_nifti_map(scan, heat, tmp_path / "map.nii"))
    np.testing.assert_array_equal(nifti.values, heat)
    written = dcmread(write_dicom_map(scan, heat, tmp_path, label="dense"))
    for image, groups in zip(
        written.pixel_array, written.PerFrameFunctionalGroupsSequence, strict=True
    ):
        uid = groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        np.testing.assert_array_equal(image > 0, stored.hu[int(uid.split(".")[-1]) - 1] > 900)


def test_thick_or_uneven_coronal_slices_are_refused(tmp_path):
    coronal = TRUTH.transposed((1, 0, 2))
    thick = replace(coronal, steps=coronal.steps * [[6], [1], [1]])
    slices = ex.datasets(coronal)
    for path in (
        ex.save_all(ex.datasets(thick), tmp_path / "thick"),
        ex.save_nifti(thick, tmp_path / "thick.nii"),
        ex.save_all(slices[:9] + slices[10:], tmp_path / "gap"),
    ):
        with pytest.raises(InputError, match=r"is coronal.*resliced"):
            read_scan(path)


@pytest.mark.parametrize("tilt_deg", [-25, 15])
def test_the_map_of_a_tilted_scan_lies_in_place_in_itk(tmp_path, tilt_deg):
    truth, peak = ex.make_truth(shape=(12, 20, 24), tilt_deg=tilt_deg), (10, 1, 22)
    scan = read_scan(ex.save_all(ex.datasets(truth), tmp_path / "scan"))
    heat = np.zeros(truth.hu.shape)
    heat[peak] = 1
    image = SimpleITK.ReadImage(str(write_nifti_map(scan, heat, tmp_path / "map.nii.gz")))
    (index,) = np.argwhere(SimpleITK.GetArrayFromImage(image) == 1)
    found = image.TransformIndexToPhysicalPoint(index[::-1].tolist())
    assert np.linalg.norm(found - (truth.origin + peak @ truth.steps)) < 0.5
