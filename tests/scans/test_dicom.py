"""The faults of real DICOM exports, each on files made here."""

from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from ctmil.errors import InputError
from ctmil.scans import ScanWarning, find_scans, read_scan
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("error::ctmil.scans.ScanWarning")

TRUTH = ex.make_truth()
BRIGHTER = replace(TRUTH, hu=TRUTH.hu + 50)
CORONAL = TRUTH.transposed((1, 0, 2))


def read(folder, slices, **options):
    return read_scan(ex.save_all(slices, folder), **options)


def stored(ds):
    return np.frombuffer(ds.PixelData, "<u2").copy()


def test_the_header_is_described_without_the_patient(tmp_path):
    details = {"WindowCenter": [35, 600], "WindowWidth": [90, 2000], "KVP": 120}
    slices = ex.datasets(TRUTH, Manufacturer="Acme", XRayTubeCurrent=210, **details)
    scan = read(tmp_path / "a", slices[::-1])
    assert scan.header_window == (35, 90)
    assert tuple(dict(scan.acquisition).values())[:5] == ("Acme", None, 3, 210, 120)
    assert scan.sop_instance_uids == tuple(ds.SOPInstanceUID for ds in slices)
    assert scan.slice_numbers == tuple(range(6))
    assert ex.PATIENT_ID not in scan.patient_key
    assert read(tmp_path / "b", ex.datasets(BRIGHTER)).patient_key == scan.patient_key
    assert read(tmp_path / "c", ex.datasets(TRUTH, PatientID="")).patient_key is None


@pytest.mark.parametrize(("signed", "value"), [(True, 3000), (True, -2000), (False, 63536)])
def test_padding_is_air(tmp_path, signed, value):
    slices, expected = ex.datasets(TRUTH, signed=signed), TRUTH.hu.copy()
    for ds in slices:
        values = stored(ds)
        values[-2:] = (value % 2**16, (value + 5) % 2**16)
        ds.PixelData = values.tobytes()
        ds.add_new("PixelPaddingValue", "SS" if signed else "US", value)
        ds.add_new("PixelPaddingRangeLimit", "SS" if signed else "US", value + 5)
    expected[:, -1, -2:] = -1024
    scan = read(tmp_path, slices)
    assert scan.pixels.dtype == np.int16
    np.testing.assert_array_equal(scan.pixels, expected)


@pytest.mark.parametrize("spare_bits", [0x0000, 0xA000])
def test_twelve_bits_are_read_whatever_the_other_four_hold(tmp_path, spare_bits):
    slices = ex.datasets(TRUTH, signed=True, intercept=0, BitsStored=12, HighBit=11)
    for ds in slices:
        ds.PixelData = (stored(ds) & 0xFFF | spare_bits).tobytes()
    ex.assert_is(read(tmp_path / "valid", slices), TRUTH)
    for ds in slices:
        ds.PixelRepresentation = 0
    with pytest.warns(ScanWarning, match="read as signed"):
        ex.assert_is(read(tmp_path / "mislabelled", slices), TRUTH)


def test_one_slice_of_fractions_makes_the_volume_float(tmp_path):
    slices = ex.datasets(TRUTH)
    slices[3].RescaleIntercept = -1023.75
    expected = TRUTH.hu.astype(np.float32)
    expected[3] += 0.25
    np.testing.assert_array_equal(read(tmp_path, slices).pixels, expected, strict=True)


def test_a_missing_slice_keeps_true_positions_and_warns_only_in_read_scan(tmp_path):
    slices = ex.datasets(TRUTH)
    with pytest.warns(ScanWarning, match="Uneven"):
        scan = read(tmp_path, slices[:2] + slices[3:])
    np.testing.assert_allclose(np.diff(scan.positions_mm), [3, 6, 3, 3])
    assert find_scans(tmp_path)[0].read().notes == scan.notes


def test_scouts_pages_repeats_and_strays_are_left_out_and_listed(tmp_path):
    slices = ex.datasets(TRUTH)
    scout = ex.datasets(CORONAL, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[0]
    page = ex.datasets(TRUTH, series=9, SOPClassUID=uid.SecondaryCaptureImageStorage)[0]
    del page.ImagePositionPatient
    for name, ds in (("scout", scout), ("dose", page), ("copy", slices[2])):
        ex.save(ds, tmp_path / name)
    (tmp_path / "remarks").write_text("seen by the night shift")
    scan = read(tmp_path, slices)
    ex.assert_is(scan, TRUTH)
    assert all(name in " ".join(scan.notes) for name in ("scout", "dose", "copy", "remarks"))


@pytest.mark.parametrize(
    ("loser", "changes"),
    [
        (replace(BRIGHTER, hu=BRIGHTER.hu[:3]), {}),
        (BRIGHTER, {"ConvolutionKernel": "B70f"}),
        (BRIGHTER, {"ImageType": ["DERIVED", "SECONDARY"]}),
        (ex.Truth(np.repeat(BRIGHTER.hu, 2, 0), TRUTH.origin, TRUTH.steps * [1, 1, 0.5]), {}),
        (CORONAL, {}),
    ],
    ids=["shorter", "sharper", "derived", "thinner", "coronal"],
)
def test_the_series_rule(tmp_path, loser, changes):
    with pytest.warns(ScanWarning, match='Read series 2 "Head".*left out series 1'):
        scan = read(tmp_path, ex.datasets(loser, **changes) + ex.datasets(TRUTH, series=2))
    ex.assert_is(scan, TRUTH)


@pytest.mark.parametrize("wanted", [4, "4", "BONE 1mm", "bone", f"{ex.ROOT_UID}.1.4"])
def test_a_series_is_chosen_by_number_description_or_uid(tmp_path, wanted):
    slices = ex.datasets(TRUTH) + ex.datasets(BRIGHTER, series=4, SeriesDescription="Bone 1mm")
    ex.assert_is(read(tmp_path, slices, series=wanted), BRIGHTER)
    with pytest.raises(InputError, match='series 4 "Bone 1mm"'):
        read_scan(tmp_path, series="liver")


@pytest.mark.parametrize("shift_mm", [0, 1.5])
def test_two_passes_of_several_rotations_are_not_interleaved(tmp_path, shift_mm):
    second = replace(BRIGHTER, origin=TRUTH.origin + np.array([0, 0, shift_mm]))
    slices = ex.datasets(TRUTH) + ex.datasets(second)
    for index, ds in enumerate(slices):
        ds.AcquisitionNumber, ds.SOPInstanceUID = index // 3 + 1, f"{ex.ROOT_UID}.{index}"
    with pytest.warns(ScanWarning, match="Read series 1:1"):
        ex.assert_is(read(tmp_path, slices), TRUTH)
    ex.assert_is(read_scan(tmp_path, series="1:2"), second)


def with_last(**changes):
    slices = ex.datasets(TRUTH)
    slices[-1].update(changes)
    return slices


def moved(x=0, z=0):
    return with_last(ImagePositionPatient=ex.decimals(np.add(TRUTH.origin, [x, 0, 15 + z])))


def with_a_frame_unplaced():
    ds = ex.multiframe(ex.datasets(TRUTH))
    ds.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    del ds.PerFrameFunctionalGroupsSequence[-1].PlanePositionSequence
    return [ds]


REFUSALS = {
    "no slice position": with_a_frame_unplaced(),
    "gap of 103 mm": moved(z=100),
    "same position": moved(z=-3),
    "breaks both the spacing and the numbering": moved(z=-10),
    "shifted sideways": moved(x=20),
    "2 patients": with_last(PatientID="other"),
    "never merged": with_last(SeriesInstanceUID="1.2.3"),
    "differs from other slices": with_last(PixelSpacing=[1, 1]),
    "has no position": with_last(ImagePositionPatient=None),
    "rescale to HU is lost": with_last(RescaleSlope=None, RescaleIntercept=None),
    "no scanner gives": with_last(RescaleSlope=100),
    "2 studies": ex.datasets(TRUTH) + ex.datasets(TRUTH, study=2),
    "3 volumes": [ds for series in (1, 2, 3) for ds in ex.datasets(TRUTH, series=series)],
    "is coronal": ex.datasets(CORONAL)[:5],
    "modality MR": ex.datasets(TRUTH, Modality="MR"),
    "marked as modality CU": with_last(Modality="CU"),
    "marked as a derived map": with_last(RescaleType="HV"),
    "not in Hounsfield": ex.datasets(TRUTH, RescaleType="MGML"),
    "hold no air": ex.datasets(TRUTH, RescaleSlope=None, RescaleIntercept=None),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_state_the_cause(tmp_path, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, REFUSALS[cause])


def test_damage_outside_the_chosen_series_only_warns(tmp_path):
    victim = ex.save_all(ex.datasets(TRUTH, series=2)[:2], tmp_path / "other") / "1.dcm"
    victim.write_bytes(victim.read_bytes()[:200])
    ex.save_all(ex.datasets(TRUTH), tmp_path / "main")
    with pytest.warns(ScanWarning, match="unreadable"):
        ex.assert_is(read_scan(tmp_path, series=1), TRUTH)
