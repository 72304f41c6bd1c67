"""Damaged files give the right scan or a refusal, wherever the format lets damage be seen."""

import gzip
import struct
import tracemalloc
import zlib
from contextlib import suppress

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, generate_frames

from ctmil.errors import InputError
from ctmil.scans import find_scans, read_scan
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("ignore")

TRUTH = ex.make_truth(shape=(7, 12, 14))
PIXEL_TAG = b"\xe0\x7f\x10\x00"


def outcome(path, **options):
    """The scan, or None when it is refused. Neither may show who the patient is."""
    try:
        scan = read_scan(path, **options)
        text = repr(scan)
    except InputError as error:
        scan, text = None, str(error)
        assert str(path) in text
    for identifier in (ex.PATIENT_ID, ex.PATIENT_NAME[:8], ex.BIRTH_DATE, ex.ROOT_UID):
        assert identifier not in text
    return scan


def cuts(data, count=25):
    lengths = np.random.default_rng(0).integers(0, len(data), count)
    return [data[:length] for length in (0, 1, 100, 132, *lengths, len(data) - 9, len(data) - 1)]


def changes(data, places):
    rng = np.random.default_rng(0)
    for at in places:
        yield at, data[:at] + bytes([data[at] ^ rng.integers(1, 256)]) + data[at + 1 :]


@pytest.mark.parametrize("syntax", ex.SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("as_one_file", [False, True])
def test_dicom_cut_short(tmp_path, syntax, as_one_file):
    slices = ex.datasets(TRUTH)
    ex.save_all([ex.multiframe(slices)] if as_one_file else slices, tmp_path, syntax, "I{}0")
    victim = tmp_path / "I10"
    for data in cuts(victim.read_bytes()):
        victim.write_bytes(data)
        if scan := outcome(tmp_path):
            ex.assert_is(scan, TRUTH)


def test_a_header_cut_at_any_byte_is_refused_by_name_and_stays_in_its_scan(tmp_path):
    for name, study in (("a", 1), ("b", 2)):
        ex.save_all(ex.datasets(TRUTH, study=study)[:3], tmp_path / name, name="I{}")
    victim = tmp_path / "a" / "I3"
    data = victim.read_bytes()
    for length in range(0, data.index(PIXEL_TAG) + 14, 2):
        victim.write_bytes(data[:length])
        sources = find_scans(tmp_path)
        assert [source.name for source in sources] == ["a", "b"], length
        with pytest.raises(InputError, match="I3"):
            sources[0].read()


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1], ids=lambda s: s.keyword
)
def test_a_changed_header_byte_never_loses_a_slice_or_changes_pixels(tmp_path, syntax):
    victim = ex.save_all(ex.datasets(TRUTH), tmp_path, syntax) / "7.dcm"
    data, header = victim.read_bytes(), dcmread(victim)
    # Another valid number in these is another valid file.
    unguarded = set()
    for keyword in ("RescaleIntercept", "RescaleSlope"):
        element = header.get_item(keyword)
        unguarded |= set(range(element.value_tell, element.value_tell + element.length))
    for at, damaged in changes(data, range(120, header.get_item("PixelData").value_tell)):
        victim.write_bytes(damaged)
        if (scan := outcome(tmp_path)) and at not in unguarded:
            assert np.array_equal(scan.pixels, TRUTH.hu), (at, data[at - 12 : at + 4], scan.notes)


@pytest.mark.parametrize("syntax", ex.SYNTAXES[3:], ids=lambda syntax: syntax.keyword)
def test_changed_bytes_in_compressed_pixels_never_escape_as_another_error(tmp_path, syntax):
    victim = ex.save(ex.datasets(TRUTH)[0], tmp_path / "1.dcm", syntax)
    data = victim.read_bytes()
    start = max(data.find(PIXEL_TAG), 340)
    for _, damaged in changes(data, range(start, min(start + 180, len(data)))):
        victim.write_bytes(damaged)
        if scan := outcome(victim):
            assert scan.pixels.shape == (1, 12, 14)


@pytest.mark.parametrize("syntax", ex.ENCODERS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("end", [b"", b"\xff\xd9"])
def test_half_a_frame_in_a_well_formed_file(tmp_path, syntax, end):
    ds = dcmread(ex.save(ex.datasets(TRUTH)[0], tmp_path / "1.dcm", syntax))
    frame = next(generate_frames(ds.PixelData))
    ds.PixelData = encapsulate([frame[: len(frame) * 2 // 3] + end])
    ds.save_as(tmp_path / "1.dcm")
    assert outcome(tmp_path) is None


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
def test_nifti_cut_short(tmp_path, name):
    path = ex.save_nifti(TRUTH, tmp_path / name)
    for data in cuts(path.read_bytes()):
        path.write_bytes(data)
        assert outcome(path) is None


def test_changed_bytes_in_compressed_nifti(tmp_path):
    path = ex.save_nifti(TRUTH, tmp_path / "ct.nii.gz")
    data = path.read_bytes()
    for _, damaged in changes(data, range(0, len(data), 7)):
        path.write_bytes(damaged)
        if scan := outcome(path):
            ex.assert_is(scan, TRUTH)


def test_changed_bytes_in_a_nifti_header_never_change_the_size(tmp_path):
    path = ex.save_nifti(TRUTH, tmp_path / "ct.nii")
    for _, damaged in changes(path.read_bytes(), range(352)):
        path.write_bytes(damaged)
        if scan := outcome(path):
            assert sorted(scan.pixels.shape) == [7, 12, 14]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
def test_an_image_cut_short_or_changed(tmp_path, suffix):
    whole = read_scan(ex.save_images(ex.grey_volume(), tmp_path, "{}." + suffix))
    victim = tmp_path / f"2.{suffix}"
    data = victim.read_bytes()
    checksummed = [d for _, d in changes(data, range(0, len(data), 3))] if suffix == "png" else []
    for damaged in cuts(data) + checksummed:
        victim.write_bytes(damaged)
        if scan := outcome(tmp_path):
            np.testing.assert_array_equal(scan.pixels, whole.pixels)


def _dicom_claiming(path, syntax=uid.ExplicitVRLittleEndian, **claims):
    ds = dcmread(ex.save(ex.datasets(TRUTH)[0], path, syntax))
    ds.update(claims)
    ds.save_as(path)


def _patched(path, marker, skip, replacement):
    data = path.read_bytes()
    at = data.index(marker) + skip
    path.write_bytes(data[:at] + replacement + data[at + len(replacement) :])


def huge_slice(path):
    _dicom_claiming(path, Rows=60000, Columns=60000)


def many_frames(path):
    _dicom_claiming(path, uid.RLELossless, NumberOfFrames=2_000_000_000)


def pixels_that_are_not_there(path):
    _dicom_claiming(path, Rows=4096, Columns=4096)
    _patched(path, PIXEL_TAG, 8, struct.pack("<I", 2 * 4096**2))


def long_element(path):
    _dicom_claiming(path, uid.ImplicitVRLittleEndian)
    _patched(path, b"\x08\x00\x3e\x10", 4, struct.pack("<I", 2**31))


def huge_jpeg(path):
    _dicom_claiming(path, uid.JPEGLosslessSV1)
    _patched(path, b"\xff\xc3\x00", 5, struct.pack(">HH", 60000, 60000))


def huge_jpeg2000(path):
    _dicom_claiming(path, uid.JPEG2000Lossless)
    _patched(path, b"\xff\x4f\xff\x51", 8, struct.pack(">II", 60000, 60000))


def endless_deflate(path):
    _dicom_claiming(path, uid.DeflatedExplicitVRLittleEndian)
    data = path.read_bytes()
    start = 144 + int.from_bytes(data[140:144], "little")
    deflater = zlib.compressobj(1, wbits=-15)
    parts = [zlib.decompress(data[start:], -15), *[bytes(2**20)] * 64]
    path.write_bytes(data[:start] + b"".join(map(deflater.compress, parts)) + deflater.flush())


def huge_nifti(path, shape=(30000, 30000, 30000)):
    header = ex.nifti_image(TRUTH).header
    header.set_data_shape(shape)
    path.with_suffix(".nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(400)))


def voxels_that_are_not_there(path):
    huge_nifti(path, (2000, 1024, 1024))


def huge_png(path):
    ex.save_images(ex.grey_volume(slices=1), path.parent)
    chunk = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 0, 0, 0, 0)
    _patched(path.with_name("1.png"), b"IHDR", 0, chunk + struct.pack(">I", zlib.crc32(chunk)))


@pytest.mark.parametrize(
    "write",
    [
        huge_slice,
        many_frames,
        pixels_that_are_not_there,
        long_element,
        huge_jpeg,
        huge_jpeg2000,
        endless_deflate,
        huge_nifti,
        voxels_that_are_not_there,
        huge_png,
    ],
)
def test_a_false_size_is_refused_before_memory_is_taken(tmp_path, write):
    write(tmp_path / "scan.dcm")
    with suppress(InputError):
        read_scan(tmp_path)  # loads the reader, which is not to be counted
    tracemalloc.start()
    try:
        assert outcome(tmp_path) is None
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20e6
