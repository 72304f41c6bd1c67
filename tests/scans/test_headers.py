"""What DICOM headers say is decoded as the standard has it, and no identifier reaches a note."""

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate

from ctmil.errors import InputError
from ctmil.scans import find_scans, read_scan
from tests.scans import exports as ex

pytestmark = pytest.mark.filterwarnings("ignore::ctmil.scans.ScanWarning")

TRUTH, OTHER = ex.make_truth(), ex.make_truth(seed=1)


def read(folder, slices, name="{}.dcm", **options):
    return read_scan(ex.save_all(slices, folder, name=name), **options)


def test_slices_keep_the_numbers_that_a_viewer_and_the_folder_show(tmp_path):
    slices = ex.datasets(TRUTH.flipped(0))
    scan = read(tmp_path / "a", slices[::-1], "IM-0003-{:04}.dcm")
    assert (scan.instance_numbers, scan.file_numbers) == ((6, 5, 4, 3, 2, 1), (1, 2, 3, 4, 5, 6))
    scan = read(tmp_path / "b", [ex.multiframe([slices[i] for i in (5, 0, 1, 2, 3, 4)])])
    assert (scan.instance_numbers, scan.file_numbers) == ((1, 6, 5, 4, 3, 2), None)
    assert read(tmp_path / "c", ex.datasets(TRUTH, InstanceNumber=1)).instance_numbers is None


@pytest.mark.parametrize(
    ("tags", "age_years", "sex"),
    [
        ({"PatientAge": "067Y", "PatientSex": "F"}, 67, "F"),
        ({"PatientAge": "018M", "PatientSex": "M"}, 1.5, "M"),
        ({"PatientAge": "000Y", "PatientSex": "O"}, None, None),
        ({}, None, None),
    ],
)
def test_age_and_sex(tmp_path, tags, age_years, sex):
    scan = read(tmp_path, ex.datasets(TRUTH, **tags))
    assert (scan.age_years, scan.sex) == (age_years, sex)


def test_keys_link_scans_and_placeholders_do_not(tmp_path):
    first = read(tmp_path / "a", ex.datasets(TRUTH, SeriesDescription="HEAD_5mm"))
    second = read(tmp_path / "b", ex.datasets(OTHER, series=2, SeriesDescription="Head  5mm"))
    third = read(tmp_path / "c", ex.datasets(OTHER, study=2, SeriesDescription="Head 1mm"))
    assert first.study_key == second.study_key != third.study_key
    keys = [scan.acquisition.description_key for scan in (first, second, third)]
    assert keys[0] == keys[1] != keys[2]
    for dummy in ("", "0.0.0", "1.2.3.4"):
        assert read(tmp_path / "d", ex.datasets(TRUTH, StudyInstanceUID=dummy)).study_key is None


@pytest.mark.parametrize(
    ("tags", "contrast"),
    [
        ({}, False),
        ({"ContrastBolusAgent": "NONE"}, False),
        ({"ContrastBolusAgent": "Iohexol"}, True),
        ({"ContrastBolusVolume": 80}, True),
        ({"ContrastBolusAgentSequence": [Dataset()]}, True),
    ],
)
def test_contrast(tmp_path, tags, contrast):
    assert read(tmp_path, ex.datasets(TRUTH, **tags)).acquisition.contrast is contrast


@pytest.mark.parametrize(
    ("charset", "names"),
    [
        ("ISO_IR 100", ["Crâne", "Crêne"]),
        ("ISO_IR 144", ["Голова", "Костик"]),
        ("GB18030", ["胸部", "腹部"]),
        (["", "ISO 2022 IR 87"], ["CT 頭部", "CT 胸部"]),
    ],
)
def test_a_series_is_chosen_by_a_description_in_any_character_set(tmp_path, charset, names):
    slices = [
        ds
        for series, (truth, name) in enumerate(zip((TRUTH, OTHER), names, strict=True), 1)
        for ds in ex.datasets(
            truth, series=series, SpecificCharacterSet=charset, SeriesDescription=name
        )
    ]
    ex.assert_is(read(tmp_path, slices, series=names[0]), TRUTH)
    ex.assert_is(read_scan(tmp_path, series=names[1]), OTHER)


NARROW = {
    uid.JPEG2000Lossless: lambda image, bits: imagecodecs.jpeg2k_encode(
        image, codecformat="j2k", reversible=True, bitspersample=bits
    ),
    uid.JPEGLosslessSV1: lambda image, bits: imagecodecs.jpeg8_encode(
        image, lossless=True, predictor=1, bitspersample=bits
    ),
}


@pytest.mark.parametrize("syntax", NARROW, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("stream_bits", "header_bits"), [(13, 16), (12, 16), (16, 12), (14, 14)])
def test_signed_values_in_an_unsigned_stream(tmp_path, syntax, stream_bits, header_bits):
    tags = {"BitsStored": header_bits, "HighBit": header_bits - 1}
    path = ex.save(
        ex.datasets(TRUTH, signed=True, intercept=0, **tags)[0], tmp_path / "1.dcm", syntax
    )
    ds, bits = dcmread(path), min(stream_bits, header_bits)
    image = TRUTH.hu[0].astype(np.uint16) & np.uint16(2**bits - 1)
    ds.PixelData = encapsulate([NARROW[syntax](image, stream_bits)])
    ds.save_as(path)
    np.testing.assert_array_equal(read_scan(path).pixels, TRUTH.hu[:1])


@pytest.mark.parametrize("syntax", ex.PLAIN, ids=lambda syntax: syntax.keyword)
def test_padding_after_the_pixels_is_ignored_but_hidden_rows_are_not(tmp_path, syntax):
    slices = ex.datasets(TRUTH)
    for ds, excess in zip(slices, [b"ab", bytes(128), bytes(2000), b"", b"", b""], strict=True):
        ds.PixelData += excess
    ex.assert_is(read_scan(ex.save_all(slices, tmp_path / "a", syntax)), TRUTH)
    with pytest.raises(InputError, match="size is wrong"):
        read_scan(ex.save_all(ex.datasets(TRUTH, Columns=23), tmp_path / "b", syntax))


@pytest.mark.parametrize("patient", ["P", ""])
@pytest.mark.parametrize("scrambled", [["Study"], ["Series"], ["Study", "Series"]])
def test_a_series_whose_files_all_have_their_own_uids_is_one_scan(tmp_path, patient, scrambled):
    for study, truth in enumerate((TRUTH, OTHER), 1):
        slices = ex.datasets(truth, study=study, PatientID=patient and f"{patient}{study}")
        for ds in slices:
            ds.update({f"{level}InstanceUID": f"{ds.SOPInstanceUID}.7" for level in scrambled})
        ex.save_all(slices, tmp_path / f"s{study}")
    for source, truth in zip(find_scans(tmp_path), (TRUTH, OTHER), strict=True):
        ex.assert_is(scan := source.read(), truth)
        assert "UIDs of its own" in scan.warnings[0]


def test_single_slices_of_nameless_patients_stay_apart(tmp_path):
    slices = [ex.datasets(ex.make_truth(n), study=n, PatientID="")[0] for n in range(1, 5)]
    assert len(find_scans(ex.save_all(slices, tmp_path))) == 4


@pytest.mark.parametrize(
    "name", [ex.ROOT_UID + ".{}.dcm", "QUILLFEATHER_ADA.{}.ima", ex.PATIENT_ID + "_{}"]
)
def test_notes_hold_no_identifier_from_a_file_name_or_description(tmp_path, name):
    slices = ex.datasets(TRUTH)
    other = ex.datasets(OTHER, series=2, SeriesDescription="Bone for Dr Marlinspike")
    scan = read(tmp_path, [*slices[:2], *slices[3:], slices[0], *other], name)
    said = " ".join(scan.notes).casefold()
    assert all(word in said for word in ("uneven", "repeat", "series 2"))
    for secret in (ex.ROOT_UID, ex.PATIENT_ID, "Quillfeather", "Marlinspike"):
        assert secret.casefold() not in said


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        ({"ConvolutionKernel": "FC68"}, {"ConvolutionKernel": "FC30"}),
        ({"ConvolutionKernel": "FC64"}, {"ConvolutionKernel": "FC81"}),
        ({"ConvolutionKernel": "B31s"}, {"ConvolutionKernel": "B50s"}),
        ({}, {"ContrastBolusAgent": "Iohexol"}),
        ({}, {"SeriesDescription": "Head C+"}),
        (
            {"SeriesDescription": "Pre-contrast", "ContrastBolusAgent": "X"},
            {"ContrastBolusAgent": "X"},
        ),
    ],
)
def test_soft_goes_before_sharp_and_plain_before_contrast(tmp_path, winner, loser):
    slices = ex.datasets(OTHER, series=1, **loser) + ex.datasets(TRUTH, series=2, **winner)
    ex.assert_is(read(tmp_path, slices), TRUTH)


def test_legacy_converted_ct_keeps_its_acquisition(tmp_path):
    ds, shared = ex.multiframe(ex.datasets(TRUTH)), Dataset()
    ds.SOPClassUID = uid.LegacyConvertedEnhancedCTImageStorage
    shared.ConvolutionKernel, shared.KVP = "H30s", 110
    ds.SharedFunctionalGroupsSequence[0].UnassignedSharedConvertedAttributesSequence = [shared]
    for frame in ds.PerFrameFunctionalGroupsSequence:
        frame.UnassignedPerFrameConvertedAttributesSequence = [own := Dataset()]
        own.XRayTubeCurrent = 240
    made = read(tmp_path, [ds]).acquisition
    assert (made.kernel, made.kvp, made.tube_current_ma) == ("H30s", 110, 240)
